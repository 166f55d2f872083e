// The library, with its full set of kernels compiled once for all tests.
#pragma once

#include <tgraph/tgraph.hpp>

extern template tgraph::detail::Kernels tgraph::detail::cpu::all_kernels<>();

namespace tg = tgraph;
