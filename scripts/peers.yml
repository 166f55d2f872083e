# What scripts/peers puts in .deps-peers/: the libraries that results and timings are compared with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - matplotlib-base
  - pillow
  - pip
  - python=3.12
  - pytorch-cpu=2.13.0
  - torchvision
  - pip:
      - onnx==1.23.1
      - onnxruntime==1.32.0
      - onnxscript==0.7.2
      - peft==0.22.0
      - sentence-transformers==6.3.0
      - timm==1.0.32
      - tokenizers==0.23.3
      - transformers==5.27.1
