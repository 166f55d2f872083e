// All that the application sees of the network.
#pragma once

#include <tgraph/host/any_model.hpp>

namespace sensor {

inline constexpr tgraph::Index axes = 3;

/// From samples of [stream, time, axis] to levels of [stream, time].
tgraph::AnyModel estimator();

/// Of samples and their true levels.
tgraph::AnyLoss loss();

}  // namespace sensor
