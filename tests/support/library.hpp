// The library, with the parts that are otherwise behind tgraph::runtime's entries.
#pragma once

#include <tgraph/eager/context.hpp>
#include <tgraph/runtime/bound.hpp>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
