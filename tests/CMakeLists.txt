# From 3.8 on, a skipped test has an exit status that no failure has.
tgraph_require(Catch2 3.8 catchorg/Catch2 v3.16.0)
# An installed Catch2 keeps Catch.cmake beside its config; a fetched one, in extras/.
FetchContent_GetProperties(Catch2 SOURCE_DIR catch2_source)
if(catch2_source)
  include(${catch2_source}/extras/Catch.cmake)
else()
  include(${Catch2_DIR}/Catch.cmake)
endif()
# The CMake package of DLPack 1 still calls itself 0.6.
tgraph_require(dlpack 0.6 dmlc/dlpack v1.3 HEADERS dlpack::dlpack)
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# Open MPI refuses root, as in a container, and more ranks than cores, unless it is told otherwise.
set(mpi_environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
# All ranks are on this machine, and looking for a fast network takes longer than most of their jobs.
list(APPEND mpi_environment OMPI_MCA_pml=ob1)

# Most of a test file's time, in the compiler and in clang-tidy, goes to the headers that they all include. So the
# files of a few folders are compiled as one, each in a namespace of its own, after all their headers.
function(join_tests target name)
  set(headers "")
  set(bodies "")
  foreach(folder IN LISTS ARGN)
    file(GLOB files CONFIGURE_DEPENDS ${folder}/*_test.cpp)
    list(FILTER files EXCLUDE REGEX "/mpi_test.cpp$")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
    foreach(file IN LISTS files)
      file(STRINGS ${file} lines REGEX "^#include")
      list(TRANSFORM lines REPLACE "^#include \"([^/]*)\"" "#include \"${folder}/\\1\"")
      list(APPEND headers ${lines})
      cmake_path(GET file STEM stem)
      string(APPEND bodies "namespace ${folder}_${stem} {\n#include \"${file}\"  // NOLINT\n}\n")
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES headers)
  list(JOIN headers "\n" headers)
  file(CONFIGURE OUTPUT ${name}_tests.cpp CONTENT "@headers@\n@bodies@" @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}_tests.cpp)
endfunction()

# Half the compile time. The kernels of tgraph::runtime are fully optimized.
add_compile_options($<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>)
# The linker keeps the first copy of an inline function, and the planner's best one is in these.
set(runtime_first $<TARGET_OBJECTS:tgraph_runtime>)
add_library(test_support OBJECT support/random_graph.cpp)
target_link_libraries(test_support PRIVATE tgraph_own)
target_compile_options(test_support PRIVATE -O0)
add_library(test_cases OBJECT)
target_compile_definitions(test_cases PRIVATE TGRAPH_CHECKPOINT_V1="${CMAKE_CURRENT_SOURCE_DIR}/io/checkpoint_v1")
target_link_libraries(test_cases PRIVATE tgraph_own tgraph::text dlpack::dlpack gpt_support Catch2::Catch2)
join_tests(test_cases kernel core cpu)
join_tests(test_cases graph autodiff flow graph nn ops)
join_tests(test_cases mesh comm eager examples pipeline plan search shard)
join_tests(test_cases training bind builder host io lower optim run tensor train)
join_tests(test_cases static fusion static)
join_tests(test_cases text lm text)
# Optimizing instrumented code takes three times as long, and the planner and the kernels are not in these files.
foreach(name IN ITEMS mesh training text)
  set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/${name}_tests.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Debug>:-O0>)
endforeach()
if(NOT CMAKE_CXX_FLAGS MATCHES fuzzer)  # which spends its time in these
  target_compile_options(examples_common PRIVATE $<$<CONFIG:Debug>:-O0>)
  target_compile_options(gpt_support PRIVATE $<$<CONFIG:Debug>:-O0>)
endif()
set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/graph_tests.cpp PROPERTY COMPILE_OPTIONS -O0)  # it computes little
tgraph_program(tgraph_tests SOURCES ${runtime_first} support/file_system.cpp support/heap.cpp support/locks.cpp
  LINK ${CMAKE_DL_LIBS} test_support test_cases gpt_support Catch2::Catch2WithMain)
catch_discover_tests(tgraph_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300 LABELS library)

# The one test that does not use tgraph::runtime.
add_executable(header_only header_only/model.cpp header_only/main.cpp)
target_link_libraries(header_only PRIVATE tgraph::tgraph tgraph_strict)
target_compile_options(header_only PRIVATE -O0)
add_test(NAME header_only COMMAND header_only)

if(TARGET tgraph::mpi)
  set(mpirun ${MPIEXEC_EXECUTABLE})
  tgraph_program(mpi_test SOURCES comm/mpi_test.cpp LINK tgraph::mpi Catch2::Catch2)
  add_test(NAME mpi COMMAND ${mpirun} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:mpi_test>)
  set_tests_properties(mpi PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 300)
endif()

if(TARGET gpt)
  file(GLOB scripts CONFIGURE_DEPENDS examples/gpt_*_test.py)
  list(FILTER scripts EXCLUDE REGEX "/gpt_(cuda|nccl)_test.py$")  # they have arguments of their own, below
  foreach(script IN LISTS scripts)
    string(REGEX REPLACE ".*/(.*)_test.py$" "\\1" name ${script})
    add_test(NAME ${name} COMMAND Python3::Interpreter ${script} $<TARGET_FILE:gpt> ${mpirun})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 600)
  endforeach()
endif()

foreach(example IN ITEMS embed evoformer moe onnx optimizer propagate resnet sensor)
  if(TARGET ${example})
    add_test(NAME ${example}_cli
      COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/examples/${example}_cli_test.py $<TARGET_FILE:${example}>)
    set_tests_properties(${example}_cli PROPERTIES TIMEOUT 600)
  endif()
endforeach()

find_program(TGRAPH_ARM_COMPILER arm-none-eabi-g++)
find_program(TGRAPH_QEMU_ARM qemu-system-arm)
if(TARGET cortex_m_host AND TGRAPH_ARM_COMPILER AND TGRAPH_QEMU_ARM)
  add_test(NAME cortex_m COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/examples/cortex_m_test.py
    $<TARGET_FILE:cortex_m_host> ${TGRAPH_QEMU_ARM} ${CMAKE_COMMAND} -G ${CMAKE_GENERATOR}
    -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DTGRAPH_BOOST_INCLUDE_DIR=${hana_dir} -Dxsimd_DIR=${xsimd_DIR})
  set_tests_properties(cortex_m PROPERTIES TIMEOUT 600)
endif()

# Not PASS_REGULAR_EXPRESSION, with which CTest ignores the exit status.
set(check_output Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_output.py)
if(TARGET poisson)
  add_test(NAME poisson COMMAND ${check_output} "solvers: 2\\nlargest error: 0\\.00"
    ${mpirun} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:poisson>)
  set_tests_properties(poisson PROPERTIES ENVIRONMENT "${mpi_environment};OMPI_MCA_mpi_yield_when_idle=1" TIMEOUT 300)
endif()

foreach(example IN ITEMS 3_sharding 4_llama 5_unet 6_gnn custom_op)
  add_test(NAME ${example}_example COMMAND ${example})
endforeach()
add_test(NAME 1_tensors_example COMMAND ${check_output} "0\\.25, 0\\.25,  0\\.5" $<TARGET_FILE:1_tensors>)
add_test(NAME 2_training_example
  COMMAND ${check_output} "chunk loops: .*loss: (0\\.00|[0-9.]+e-)" $<TARGET_FILE:2_training>)

add_test(NAME build_rules COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/build_rules_test.py
  ${CMAKE_COMMAND} -G ${CMAKE_GENERATOR} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
  -DTGRAPH_BOOST_INCLUDE_DIR=${hana_dir})

# For scripts/check-interop, scripts/check-tokenizers and scripts/fuzz.
add_library(bridge MODULE EXCLUDE_FROM_ALL interop/bridge.cpp)
target_link_libraries(bridge PRIVATE tgraph_own dlpack::dlpack)
add_executable(tokenizer_driver EXCLUDE_FROM_ALL text/driver.cpp)
target_link_libraries(tokenizer_driver PRIVATE tgraph_own tgraph::text)
if(TARGET tgraph::onnx)
  add_executable(fuzz_readers EXCLUDE_FROM_ALL fuzz/readers.cpp)
  target_link_libraries(fuzz_readers PRIVATE tgraph_own tgraph::onnx tgraph::text -fsanitize=fuzzer)
endif()

add_library(simulation OBJECT support/simulation.cpp)
target_link_libraries(simulation PRIVATE tgraph_own)
set_target_properties(simulation PROPERTIES POSITION_INDEPENDENT_CODE ON)

# In a folder of its own, which a test puts on gpt's LD_LIBRARY_PATH.
add_library(simulated_module MODULE support/simulated_module.cpp)
target_link_libraries(simulated_module PRIVATE simulation tgraph_own)
target_include_directories(simulated_module PRIVATE ${PROJECT_SOURCE_DIR}/examples)
set_target_properties(simulated_module PROPERTIES OUTPUT_NAME gpt_cuda LIBRARY_OUTPUT_DIRECTORY simulated)
# The optional arguments are one list with the folder: alone, an empty one would be passed as an empty word.
add_test(NAME gpt_cuda
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/examples/gpt_cuda_test.py $<TARGET_FILE:gpt> --simulated
          "$<TARGET_FILE_DIR:simulated_module>$<$<BOOL:${mpirun}>:;--mpirun=${mpirun}>$<$<TARGET_EXISTS:gpt_cuda>:;--built>"
  COMMAND_EXPAND_LISTS)
set_tests_properties(gpt_cuda PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 600)

# gpt's own module, over that GPU and mocks of NVIDIA's libraries.
if(TARGET tgraph::mpi)
  add_library(mock_nccl_module MODULE support/nvidia/mock.cpp ${PROJECT_SOURCE_DIR}/examples/cuda/gpt_module.cpp)
  target_link_libraries(mock_nccl_module PRIVATE simulation tgraph_own tgraph::mpi)
  target_include_directories(mock_nccl_module BEFORE PRIVATE support/nvidia ${PROJECT_SOURCE_DIR}/examples)
  target_compile_definitions(mock_nccl_module PRIVATE TGRAPH_WITH_NCCL)
  set_target_properties(mock_nccl_module PROPERTIES OUTPUT_NAME gpt_cuda LIBRARY_OUTPUT_DIRECTORY mock_nccl)
  add_test(NAME gpt_nccl COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/examples/gpt_nccl_test.py
    $<TARGET_FILE:gpt> ${mpirun} $<TARGET_FILE_DIR:mock_nccl_module>)
  set_tests_properties(gpt_nccl PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 600)
endif()

tgraph_program(cuda_tests SOURCES ${runtime_first} cuda/devices.cpp
  LINK simulation test_support Catch2::Catch2WithMain)
join_tests(cuda_tests cuda cuda)
if(TARGET tgraph::cuda)
  add_library(test_gpu STATIC cuda/gpu.cu)
  target_link_libraries(test_gpu PRIVATE tgraph::cuda)
  target_link_libraries(cuda_tests PRIVATE test_gpu)
  set_property(SOURCE cuda/devices.cpp PROPERTY COMPILE_DEFINITIONS TGRAPH_TESTS_HAVE_CUDA)
endif()
if(TARGET tgraph::onnx)
  target_sources(cuda_tests PRIVATE cuda/imported.cpp)
  target_link_libraries(cuda_tests PRIVATE tgraph::onnx)
  set_property(SOURCE cuda/imported.cpp PROPERTY COMPILE_OPTIONS -O0)  # the importer runs once
endif()
catch_discover_tests(cuda_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
tgraph_program(cublas_refusals SOURCES cuda/cublas_refusals.cpp LINK Catch2::Catch2WithMain)
target_include_directories(cublas_refusals BEFORE PRIVATE support/nvidia)
add_test(NAME cublas_refusals COMMAND cublas_refusals)
add_test(NAME cuda_table
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/cuda/check_table.py ${PROJECT_SOURCE_DIR})

add_test(NAME one_version COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_version.py ${PROJECT_VERSION})

add_test(NAME layering
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_layering.py ${PROJECT_SOURCE_DIR}/include)

# It lists the headers that the type-erased handles need.
add_test(NAME handles_stand_alone
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -I${PROJECT_SOURCE_DIR}/include -M ${PROJECT_SOURCE_DIR}/examples/sensor/models.hpp)
set_tests_properties(handles_stand_alone PROPERTIES FAIL_REGULAR_EXPRESSION "boost/|xsimd/|nlohmann/")

# These are compiled with the flags that the targets give a consumer.
set(consumer_flags ${CMAKE_CURRENT_BINARY_DIR}/consumer_flags.rsp)
set(folders "$<TARGET_PROPERTY:tgraph::io,INTERFACE_INCLUDE_DIRECTORIES>")
list(APPEND folders "$<TARGET_PROPERTY:tgraph::text,INTERFACE_INCLUDE_DIRECTORIES>")
list(APPEND folders "$<TARGET_PROPERTY:dlpack::dlpack,INTERFACE_INCLUDE_DIRECTORIES>" ${MPI_CXX_INCLUDE_DIRS})
if(TARGET tgraph::onnx)
  list(APPEND folders "$<TARGET_PROPERTY:tgraph::onnx,INTERFACE_INCLUDE_DIRECTORIES>")
endif()
file(GENERATE OUTPUT ${consumer_flags} CONTENT "-std=c++20
\"-I$<JOIN:${folders},\"\n\"-I>\"
$<JOIN:$<FILTER:$<TARGET_PROPERTY:tgraph::tgraph,INTERFACE_COMPILE_OPTIONS>,INCLUDE,^-fconstexpr>,\n>
$<$<TARGET_EXISTS:tgraph::mpi>:-DTGRAPH_WITH_MPI -DOMPI_SKIP_MPICXX>
" CONDITION $<COMPILE_LANGUAGE:CXX>)
add_test(NAME public_api
  COMMAND ${CMAKE_CXX_COMPILER} @${consumer_flags} -fsyntax-only ${CMAKE_CURRENT_SOURCE_DIR}/api/release_0_1.cpp)
add_test(NAME embed_weights COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/embed_weights_test.py
  ${CMAKE_COMMAND} ${CMAKE_CXX_COMPILER} @${consumer_flags})
add_test(NAME runtime_mismatch COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_mismatch.py
  $<TARGET_FILE:tgraph::runtime> ${CMAKE_CXX_COMPILER} @${consumer_flags})
set_tests_properties(runtime_mismatch PROPERTIES SKIP_RETURN_CODE 77)

# The manual's snippets and the mistakes are compiled as with tgraph::runtime, so they can share its precompiled header.
set(front_header ${CMAKE_CURRENT_BINARY_DIR}/front.hpp)
file(CONFIGURE OUTPUT ${front_header} CONTENT "#include <tgraph/tgraph.hpp>\n")
add_test(NAME front_header
  COMMAND ${CMAKE_CXX_COMPILER} @${consumer_flags} -DTGRAPH_RUNTIME ${front_header} -o ${front_header}.gch)
set_tests_properties(front_header PROPERTIES FIXTURES_SETUP front_header)
set(precompiled -DTGRAPH_RUNTIME -include ${front_header})

set(check_snippets Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_snippets.py)
add_test(NAME snippets COMMAND ${check_snippets} ${CMAKE_CURRENT_SOURCE_DIR}/docs/snippets.cpp
  ${CMAKE_CXX_COMPILER} @${consumer_flags} ${precompiled} -fsyntax-only)
set_tests_properties(snippets PROPERTIES FIXTURES_REQUIRED front_header)
if(TARGET tgraph::cuda)
  add_test(NAME cuda_snippets COMMAND ${check_snippets} ${CMAKE_CURRENT_SOURCE_DIR}/docs/snippets.cu
    ${CMAKE_CUDA_COMPILER} -std=c++20 --expt-relaxed-constexpr -ptx -o /dev/null -I${PROJECT_SOURCE_DIR}/include
    "-I$<JOIN:$<TARGET_PROPERTY:tgraph::detail_hana,INTERFACE_INCLUDE_DIRECTORIES>;${MPI_CXX_INCLUDE_DIRS},;-I>"
    -DOMPI_SKIP_MPICXX -DTGRAPH_WITH_MPI -DTGRAPH_WITH_NCCL COMMAND_EXPAND_LISTS)
endif()
set(check_compile_error Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_compile_error.py)
file(GLOB misuses CONFIGURE_DEPENDS compile_errors/*.cpp)
foreach(source IN LISTS misuses)
  cmake_path(GET source STEM name)
  set(check ${check_compile_error} ${source} ${CMAKE_CXX_COMPILER} @${consumer_flags})
  add_test(NAME compile_error.${name} COMMAND ${check} -- ${precompiled})
  set_tests_properties(compile_error.${name} PROPERTIES FIXTURES_REQUIRED front_header)
  # Header-only, a file picks its kernels from the graph, which gives an error more places to echo from.
  if(name MATCHES "^(forgotten_dimension|not_constexpr)$")
    add_test(NAME compile_error.${name}.header_only COMMAND ${check})
  endif()
endforeach()
