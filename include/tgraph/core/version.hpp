// The release. CMake, Conan and vcpkg have the same number.
#pragma once

#define TGRAPH_VERSION_MAJOR 0
#define TGRAPH_VERSION_MINOR 1
#define TGRAPH_VERSION_PATCH 0
