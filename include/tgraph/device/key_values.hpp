// The keys and values of some rows and heads in an accelerator's memory, as [row, head, position, feature].
#pragma once

#include <algorithm>
#include <tgraph/device/accelerator.hpp>

namespace tgraph::detail {

/// Rows and heads go by their global indices.
class DeviceKeyValues {
 public:
  enum Part : std::uint8_t { keys, values };

  DeviceKeyValues(Index features, DType stored) : features_(features), stored_(stored) {}

  /// Makes room for these too. It then moves to a new block, at least half as long again if it is too short.
  void reserve(Queue& queue, Range rows, Range heads, Index length) {
    DeviceKeyValues grown = *this;
    grown.rows_ = memory_ ? hull(rows_, rows) : rows;
    grown.heads_ = memory_ ? hull(heads_, heads) : heads;
    if (length > length_) grown.length_ = round_up(std::max(length, length_ + length_ / 2), Index{64});
    if (memory_ && grown.elements() == elements()) return;
    grown.memory_ =
        queue.backend().allocate(2 * grown.elements() * size_of(stored_), false, "the key-value cache");
    if (memory_) {
      for (const Part part : {keys, values}) {
        const Nest from = at(part, rows_, heads_, {length_});
        Nest copy = grown.at(part, rows_, heads_, {length_});
        copy.in[0] = from.out;
        copy.stored[0] = stored_;
        for (int f = 0; f < copy.loops.size(); ++f) copy.loops[f].in[0] = from.loops[f].out;
        queue.copy(copy, DType::f32);
      }
      queue.wait_with_collectives();  // before the old block is freed
    }
    *this = std::move(grown);
  }

  /// A nest with those four loops, whose result is that piece of the cache.
  [[nodiscard]] Nest at(Part part, Range rows, Range heads, Range positions) const {
    const Index head = length_ * features_, row = heads_.size * head;
    const Index first = part * elements() + (rows.offset - rows_.offset) * row +
                        (heads.offset - heads_.offset) * head + positions.offset * features_;
    Nest nest{.loops = {{rows, {}, row}, {heads, {}, head}, {positions, {}, features_}, {{features_}, {}, 1}},
              .out = static_cast<std::byte*>(memory_.get()) + first * size_of(stored_)};
    nest.stored[max_operands] = stored_;
    return nest;
  }

 private:
  static Range hull(Range a, Range b) {
    const Index first = std::min(a.offset, b.offset);
    return {std::max(a.offset + a.size, b.offset + b.size) - first, first};
  }

  /// Of the keys.
  [[nodiscard]] Index elements() const { return rows_.size * heads_.size * length_ * features_; }

  Index features_, length_ = 0;
  DType stored_;
  Range rows_, heads_;
  std::shared_ptr<void> memory_;
};

}  // namespace tgraph::detail
