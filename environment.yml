# What scripts/build puts in .deps/. The compiler and MPI are the system's.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - benchmark=1.9.5
  - catch2=3.16.0
  - cli11=2.7.2
  - cmake>=3.25
  - dlpack=1.3
  - libboost-headers=1.91.0
  - libexif=0.6.26
  - libjpeg-turbo=3.2.0
  - libpng=1.6
  - libprotobuf=7.35.1
  - libutf8proc=2.11.3
  - ninja
  - nlohmann_json=3.12.0
  - pcre2=10.47
  - xsimd=14.2.0
  - xxhash=0.8.3
  - zlib
