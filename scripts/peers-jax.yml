# What benchmarks/compare puts in .deps-jax/: JAX, and NumPy on OpenBLAS. They cannot share an environment
# with peers.yml, whose PyTorch needs MKL as the BLAS.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - jax=0.10.2
  - jaxlib=0.10.2=cpu*
  - libblas=*=*openblas
  - libopenblas=0.3.34
  - numpy=2.5.4
  - python=3.12
  - safetensors=0.8.0
  - scipy
