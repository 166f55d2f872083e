# An overlay port of the checkout that it lies in.
cmake_path(SET source NORMALIZE "${CURRENT_PORT_DIR}/../../..")
set(VCPKG_BUILD_TYPE release)

# The features onnx, text, mpi and cuda only bring their dependencies: the package looks for those where it is used.
vcpkg_check_features(OUT_FEATURE_OPTIONS options FEATURES io TGRAPH_IO)
vcpkg_cmake_configure(SOURCE_PATH "${source}" OPTIONS ${options} -DTGRAPH_PROGRAMS=OFF)
vcpkg_cmake_install()

# CMake finds the package, and the flags that it needs.
file(REMOVE_RECURSE "${CURRENT_PACKAGES_DIR}/share/pkgconfig")
file(RENAME "${CURRENT_PACKAGES_DIR}/share/tgraph/LICENSE" "${CURRENT_PACKAGES_DIR}/share/tgraph/copyright")
file(INSTALL "${CURRENT_PORT_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/tgraph")
