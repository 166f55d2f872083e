# What benchmarks/compare puts in .deps-llama/: llama.cpp, and the writer of its file format.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llama.cpp=9222=cpu*
  - pip
  - python=3.12
  - pip:
      - gguf==0.19.0
