# The package holds no path of this machine, and finds its dependencies where it is used. So it can be moved.
include(CMakePackageConfigHelpers)

set(made ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(cmake/tgraphConfig.cmake.in ${made}/tgraphConfig.cmake INSTALL_DESTINATION share/tgraph)
# A program that works with one release works with every later one.
write_basic_package_version_file(${made}/tgraphConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

list(JOIN tgraph_gcc_flags " " gcc_flags)
list(JOIN tgraph_clang_flags " " clang_flags)
set(family gcc)
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  set(family clang)
endif()
configure_file(cmake/tgraph.pc.in ${made}/tgraph.pc @ONLY)
configure_file(cmake/tgraph-io.pc.in ${made}/tgraph-io.pc @ONLY)
configure_file(cmake/tgraph-onnx.pc.in ${made}/tgraph-onnx.pc @ONLY)
configure_file(cmake/tgraph-text.pc.in ${made}/tgraph-text.pc @ONLY)

install(DIRECTORY include/tgraph DESTINATION include)
install(FILES ${made}/tgraphConfig.cmake ${made}/tgraphConfigVersion.cmake cmake/AddModel.cmake cmake/Targets.cmake
  cmake/EmbedWeights.cmake LICENSE DESTINATION share/tgraph)
install(FILES ${made}/tgraph.pc ${made}/tgraph-text.pc DESTINATION share/pkgconfig)
if(TGRAPH_IO)
  install(FILES ${made}/tgraph-io.pc ${made}/tgraph-onnx.pc DESTINATION share/pkgconfig)
endif()
