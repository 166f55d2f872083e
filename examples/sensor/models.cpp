// The one file that compiles the network. CMake builds it for each instruction set.
#include "models.hpp"

#include <tgraph/host/erase.hpp>

#include "network.hpp"

tgraph::AnyModel sensor::estimator() { return tgraph::erase<network::estimate>(); }

tgraph::AnyLoss sensor::loss() { return tgraph::erase<network::squared_error>(tgraph::Adam{.lr = 5e-3}); }
