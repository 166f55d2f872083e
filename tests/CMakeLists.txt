tgraph_require(Catch2 3.4 catchorg/Catch2 v3.16.0)
# An installed Catch2 keeps Catch.cmake beside its config; a fetched one, in extras/.
FetchContent_GetProperties(Catch2 SOURCE_DIR catch2_source)
if(catch2_source)
  include(${catch2_source}/extras/Catch.cmake)
else()
  include(${Catch2_DIR}/Catch.cmake)
endif()
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# Open MPI refuses root, as in a container, and more ranks than cores, unless it is told otherwise.
set(mpi_environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(FILTER sources EXCLUDE REGEX "^(comm/mpi_test.cpp$|compile_errors/)")
set(support support/library.cpp support/random_graph.cpp support/heap.cpp)
tgraph_program(tgraph_tests SOURCES ${support} ${sources}
  LINK embed_support gpt_support Catch2::Catch2WithMain)
# Most files hold a copy of the same inline run time, and the linker keeps the first. So the support files, which
# come first, and the tests of kernels are optimized, and the rest build in half the time. The examples' tests run
# the same code fully optimized.
target_compile_options(tgraph_tests PRIVATE $<$<CONFIG:Release>:-O0>)
set(optimized ${sources})
list(FILTER optimized INCLUDE REGEX "^(cpu|core)/")
set_source_files_properties(${support} ${optimized} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
set_property(SOURCE io/checkpoint_v1_test.cpp PROPERTY
  COMPILE_DEFINITIONS TGRAPH_CHECKPOINT_V1="${CMAKE_CURRENT_SOURCE_DIR}/io/checkpoint_v1")
catch_discover_tests(tgraph_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

if(TARGET tgraph::mpi)
  set(mpirun ${MPIEXEC_EXECUTABLE})
  tgraph_program(mpi_test SOURCES comm/mpi_test.cpp LINK tgraph::mpi Catch2::Catch2)
  add_test(NAME mpi COMMAND ${mpirun} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:mpi_test>)
  set_tests_properties(mpi PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 300)
endif()

if(TARGET gpt)
  foreach(name IN ITEMS gpt_cli gpt_resume)
    add_test(NAME ${name}
      COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/examples/${name}_test.py $<TARGET_FILE:gpt> ${mpirun})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 600)
  endforeach()
endif()

foreach(example IN ITEMS embed evoformer moe optimizer propagate)
  if(TARGET ${example})
    add_test(NAME ${example}_cli
      COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/examples/${example}_cli_test.py $<TARGET_FILE:${example}>)
    set_tests_properties(${example}_cli PROPERTIES TIMEOUT 600)
  endif()
endforeach()

if(TARGET custom_op)
  add_test(NAME custom_op_example COMMAND custom_op)
endif()

# In a folder of its own, which a test puts on gpt's LD_LIBRARY_PATH.
add_library(simulated_module MODULE support/simulated_module.cpp)
target_link_libraries(simulated_module PRIVATE tgraph_own)
target_include_directories(simulated_module PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_compile_options(simulated_module PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(simulated_module PROPERTIES OUTPUT_NAME gpt_cuda LIBRARY_OUTPUT_DIRECTORY simulated)

add_test(NAME layering
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_layering.py ${PROJECT_SOURCE_DIR}/include)

# Misuses are compiled with the flags that tgraph::tgraph gives a consumer.
set(consumer_flags ${CMAKE_CURRENT_BINARY_DIR}/consumer_flags.rsp)
file(GENERATE OUTPUT ${consumer_flags} CONTENT "-std=c++20
\"-I$<JOIN:$<TARGET_PROPERTY:tgraph,INTERFACE_INCLUDE_DIRECTORIES>,\"\n\"-I>\"
$<JOIN:$<FILTER:$<TARGET_PROPERTY:tgraph,INTERFACE_COMPILE_OPTIONS>,INCLUDE,^-fconstexpr>,\n>
" CONDITION $<COMPILE_LANGUAGE:CXX>)
file(GLOB misuses CONFIGURE_DEPENDS compile_errors/*.cpp)
foreach(source IN LISTS misuses)
  cmake_path(GET source STEM name)
  add_test(NAME compile_error.${name}
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_compile_error.py ${source}
            ${CMAKE_CXX_COMPILER} @${consumer_flags})
endforeach()
