// Compiles every kernel.
#include "library.hpp"

template tgraph::detail::Kernels tgraph::detail::cpu::all_kernels<>();
