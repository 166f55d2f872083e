# What benchmarks/compare puts in .deps-llama/: llama.cpp, which pip builds for this processor, and the writer of its
# file format.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip
  - python=3.12
  - pip:
      - gguf==0.19.0
      - llama-cpp-python==0.3.38
