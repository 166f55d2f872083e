# What benchmarks/compare puts in .deps-onnx/: ONNX Runtime as its makers build it, and onnx to write graphs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip
  - python=3.12
  - pip:
      - onnx==1.23.1
      - onnxruntime==1.32.0
      - safetensors==0.8.0
