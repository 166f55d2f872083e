# The firmware is a project of its own, since it has another compiler:
#   cmake -S examples/cortex_m -B build-firmware --toolchain toolchain.cmake -DWEIGHTS=<file>
cmake_minimum_required(VERSION 3.25)
project(firmware LANGUAGES CXX)

set(TGRAPH_IO OFF)
add_subdirectory(../.. tgraph)

add_executable(firmware firmware.cpp board.cpp)
target_link_libraries(firmware PRIVATE tgraph::tgraph)
target_compile_options(firmware PRIVATE -O2 -Wall -Wextra -Wconversion)
target_link_options(firmware PRIVATE -T${PROJECT_SOURCE_DIR}/board.ld)
tgraph_embed_weights(firmware NAME stored FILE ${WEIGHTS})
