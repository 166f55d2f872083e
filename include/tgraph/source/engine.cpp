// Half of tgraph::runtime: binding, planning and running.
#ifndef TGRAPH_RUNTIME
#error "Compile this file, and every file that uses it, with -DTGRAPH_RUNTIME."
#endif
#define TGRAPH_DEFINES_ENTRIES

#include <tgraph/bind/bound.hpp>
#include <tgraph/bind/initialize.hpp>
#include <tgraph/eager/call_cache.hpp>
#include <tgraph/eager/context.hpp>
#include <tgraph/eager/graph_call.hpp>
#include <tgraph/eager/law_check.hpp>
#include <tgraph/record/frozen.hpp>
