# What scripts/check-packages puts in .deps-packagers/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - conan=2.26.2
  - vcpkg=2023.04.15
