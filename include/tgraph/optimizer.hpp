// The optimizers alone, on the caller's own memory. It includes no graph.
#pragma once

#include <tgraph/train/standalone.hpp>
