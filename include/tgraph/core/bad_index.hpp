// The one fault that a built-in kernel can find in its data, on any device.
#pragma once

#include <limits>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>

namespace tgraph::detail {

/// An integer division looks this index up where its divisor is 0. No saturated cast gives it.
inline constexpr i64 zero_divisor = std::numeric_limits<i64>::min() + 1;
inline constexpr const char* division_by_zero = "tgraph: an integer is divided by 0.";

[[noreturn]] inline void refuse_index(i64 index, Index size) {
  if (index == zero_divisor) fail(division_by_zero);
  fail("tgraph: the index ", index, " is out of range for a dimension of size ", size, ".");
}

}  // namespace tgraph::detail
