// The calls that wait to be fused, and which of them reads what another wrote. All of it follows from
// addresses and strides, so copies, fills and the passes of a loop take part as ops do.
#pragma once

#include <functional>
#include <span>
#include <tgraph/cuda/thread.hpp>
#include <vector>

namespace tgraph::detail::cuda {

/// The bytes that a call touches of one tensor.
struct Footprint {
  std::intptr_t low = 0, high = 0;
  InlineVector<std::pair<Index, Index>, max_factors + 1> axes = {};  // sizes and strides in bytes, merged

  Footprint() = default;
  Footprint(const void* data, Index bytes)
      : low(reinterpret_cast<std::intptr_t>(data)), high(low + bytes), axes{{bytes, 1}} {}

  /// `tensor` is an operand's number, or `max_operands` for the result.
  Footprint(const Nest& nest, int tensor)
      : Footprint(tensor == max_operands ? nest.out : nest.in[tensor], size_of(nest.stored[tensor])) {
    std::vector<std::pair<Index, Index>> strides;
    for (const Loop& loop : nest.loops) {
      const Index size = loop.range.size;
      const Index stride = (tensor == max_operands ? loop.out : loop.in[tensor]) * axes[0].first;
      if (size == 0 && stride != 0) {
        high = low;
        return;
      }
      if (size <= 1 || stride == 0) continue;
      (stride < 0 ? low : high) += (size - 1) * stride;
      strides.emplace_back(std::abs(stride), size);
    }
    std::ranges::sort(strides);
    for (const auto& [stride, size] : strides) {
      const bool continues = stride == axes.back().first * axes.back().second;
      continues ? static_cast<void>(axes.back().first *= size) : axes.push_back({size, stride});
    }
  }

  /// It may say so of two that only interleave.
  [[nodiscard]] bool meets(const Footprint& other) const {
    return std::max(low, other.low) < std::min(high, other.high);
  }

  [[nodiscard]] bool covers(const Footprint& other) const {
    return low <= other.low && other.high <= high &&
           (axes.size() == 1 || (low == other.low && axes == other.axes));
  }
};

/// A call that `alone` can launch by itself. With a formula, it can also be a part of a fused kernel.
struct WaitingCall {
  enum class Kind : std::uint8_t {
    map,
    constant,  // of `value`
    uniform,   // drawn with the key in[0]. The strides of in[1] and `first` give the global index
    scatter,   // adds in[0] at the index in[1] along the loop `indexed`
  };
  /// The number of what the result held, among the operands of a call that accumulates.
  static constexpr int before = max_streams;

  Nest nest;  // with every tensor's type in `stored`
  int inputs = 0;
  std::function<void()> alone;
  const std::string* formula = nullptr;
  Reduction reduction = Reduction::none;  // of the formula's values, along the loops that the result lacks
  Kind kind = Kind::map;
  f32 value = 0;
  Index first = 0;
  int indexed = -1;
  Footprint scratch = {};  // of `alone`

  // WaitingCalls sets the rest.
  Footprint written = {};
  Footprint read[before + 1] = {};
  std::vector<int> sources[before + 1] = {};  // the waiting calls that each operand may come from
  std::vector<int> readers = {};
  bool is_spent = false;  // so that no call but those reads its result

  [[nodiscard]] bool has_operand(int k) const { return k == before ? nest.accumulate : k < inputs; }

  [[nodiscard]] Index points() const {
    Index count = 1;
    for (const Loop& loop : nest.loops) count *= loop.range.size;
    return count;
  }
};

class WaitingCalls {
 public:
  [[nodiscard]] std::span<const WaitingCall> all() const { return calls_; }
  void clear() { calls_.clear(); }

  void add(WaitingCall call) {
    const auto number = static_cast<int>(calls_.size());
    call.written = {call.nest, max_operands};
    for (int k = 0; k <= WaitingCall::before; ++k) {
      if (!call.has_operand(k)) continue;
      call.read[k] = k == WaitingCall::before ? call.written : Footprint(call.nest, k);
      for (int i = 0; WaitingCall & earlier : calls_) {
        if (!earlier.is_spent && earlier.written.meets(call.read[k])) {
          call.sources[k].push_back(i);
          earlier.readers.push_back(number);
        }
        ++i;
      }
    }
    discard(call.written);
    calls_.push_back(std::move(call));
  }

  /// No later call reads what these bytes hold now.
  void discard(const Footprint& bytes) {
    for (WaitingCall& call : calls_) call.is_spent = call.is_spent || bytes.covers(call.written);
  }

 private:
  std::vector<WaitingCall> calls_;
};

}  // namespace tgraph::detail::cuda
