// The library, with the parts that are otherwise behind tgraph::runtime's entries.
#pragma once

#include <tgraph/bind/bound.hpp>
#include <tgraph/eager/context.hpp>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
