# A user's project. It gets tgraph from GIT_URL, from the folder SOURCE, or else as a package, and uses its COMPONENTS.
cmake_minimum_required(VERSION 3.25)
project(downstream LANGUAGES CXX)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(tgraph GIT_REPOSITORY ${GIT_URL} GIT_TAG ${GIT_TAG})
  FetchContent_MakeAvailable(tgraph)
elseif(SOURCE)
  add_subdirectory(${SOURCE} tgraph)
else()
  find_package(tgraph 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

add_executable(train ../../examples/3_sharding.cpp)
target_link_libraries(train PRIVATE tgraph::tgraph)

add_executable(train_quickly ../../examples/3_sharding.cpp)
target_link_libraries(train_quickly PRIVATE tgraph::runtime)

# Each component's header, in a second translation unit of the same program.
if("cuda" IN_LIST COMPONENTS)
  set(CMAKE_CUDA_ARCHITECTURES 90)
  enable_language(CUDA)
endif()
foreach(component IN LISTS COMPONENTS)
  file(GLOB source uses_${component}.*)
  add_library(uses_${component} OBJECT ${source})
  target_link_libraries(uses_${component} PRIVATE tgraph::${component})
  target_link_libraries(train PRIVATE uses_${component})
endforeach()
