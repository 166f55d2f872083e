# What scripts/peers puts in .deps-peers/: the libraries that results and timings are compared with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - matplotlib-base
  - peft=0.18.1
  - pillow
  - python=3.12
  - pytorch-cpu=2.13.0
  - transformers=5.17.0
