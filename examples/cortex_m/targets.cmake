tgraph_program(cortex_m_host SOURCES cortex_m/host.cpp)
target_compile_options(cortex_m_host PRIVATE $<$<CONFIG:Release>:-O0>)  # its kernels are in the runtime
