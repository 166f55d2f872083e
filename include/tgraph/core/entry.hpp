// The seam between a user's file and the part of the library that is the same for every model.
//
// By default both are compiled together. With TGRAPH_RUNTIME, which the CMake target tgraph::runtime defines,
// a file sees only the declarations of a few entries, and the files in source/ compile what is behind them
// once.
#pragma once

#include <version>

#ifndef TGRAPH_RUNTIME
#define TGRAPH_ENTRY inline
#define TGRAPH_DEFINES_ENTRIES
#elif defined(_GLIBCXX_DEBUG)
// Containers then have another layout, so the two sides must not link unless both have it. The instruction
// set needs no tag: it is in the name of `cpu::all_kernels`.
#define TGRAPH_ENTRY [[gnu::abi_tag("glibcxx_debug")]]
#else
#define TGRAPH_ENTRY
#endif
