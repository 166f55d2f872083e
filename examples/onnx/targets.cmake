if(TARGET tgraph::onnx)
  tgraph_program(onnx SOURCES onnx/commands.cpp onnx/main.cpp
    LINK examples_common tgraph::onnx CLI11::CLI11 $<TARGET_NAME_IF_EXISTS:tgraph::mpi>)
  # Its kernels for chains have to be optimized, but the rest runs once.
  target_compile_options(onnx PRIVATE $<$<CONFIG:Release>:-O2>)
  set_source_files_properties(onnx/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
