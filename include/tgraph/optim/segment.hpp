// The runs of memory that an optimizer passes over, cut into tasks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <tgraph/optim/small_state.hpp>
#include <vector>

namespace tgraph::detail {

/// Adjacent elements that an update treats alike.
struct Segment {
  std::byte* weights = nullptr;  // the masters, if `stored` is set; null if there are none
  const std::byte* gradients = nullptr;
  std::byte* state = nullptr;   // its first value; the others follow at a fixed stride
  std::byte* stored = nullptr;  // the 16-bit weights that the model reads
  Index count = 0;
  Index lag = 0;   // how many of the optimizer's steps these elements have missed
  int tensor = 0;  // for a layerwise rule; otherwise 0, so that neighbouring tensors join
  bool decay = false;
  /// Where a rule rounds at random: a number for its first element that no mesh changes. The others count on.
  std::uint32_t draw = 0;
};

/// One huge tensor and many tiny ones make alike tasks: long enough to repay their dispatch and the
/// prefetcher's start. The cuts do not depend on the number of workers, so neither does any sum.
class Segments {
 public:
  /// `stored` is the type in which the model reads the weights. `stride` is in elements. With `small`, the
  /// state lies in its codes.
  explicit Segments(DType stored = DType::f32, Index stride = 0, SmallState small = {})
      : stored_(stored), stride_(stride), small_(small) {}

  [[nodiscard]] const SmallState& small() const { return small_; }
  [[nodiscard]] bool rounds() const { return small_.codes != nullptr; }

  [[nodiscard]] DType stored() const { return stored_; }
  [[nodiscard]] DType dtype() const { return compute_type(stored_); }
  [[nodiscard]] Index stride() const { return stride_; }
  [[nodiscard]] std::span<const Segment> all() const { return list_; }
  [[nodiscard]] Index tasks() const { return std::ssize(starts_); }

  [[nodiscard]] std::span<const Segment> task(Index number) const {
    const auto at = static_cast<std::size_t>(number);
    return all().subspan(starts_[at], (number + 1 == tasks() ? list_.size() : starts_[at + 1]) - starts_[at]);
  }

  /// Keeps its memory.
  void clear() {
    list_.clear();
    starts_.clear();
    room_ = 0;
  }

  /// A template, so that only its users instantiate the growing of its lists.
  template <class Lazy = void>
  void add(Segment segment) {
    while (segment.count > 0) {
      // Two tasks must not share a block of state.
      if (rounds() && room_ > 0)
        room_ -= std::min(room_, (small_.index_of(segment.state) + room_) % SmallState::length);
      const bool opens = room_ == 0;
      if (opens) {
        room_ = task_size;
        starts_.push_back(list_.size());
      }
      const Index count = std::min(segment.count, room_);
      if (opens || !continues(list_.back(), segment)) list_.emplace_back(segment).count = 0;
      list_.back().count += count;
      room_ -= count;
      segment = rest_of(segment, count);
    }
  }

  /// What follows the first `count` elements.
  [[nodiscard]] Segment rest_of(Segment segment, Index count) const {
    const auto advance = [count](auto*& at, DType type) { at += at == nullptr ? 0 : count * size_of(type); };
    advance(segment.weights, dtype());
    advance(segment.gradients, dtype());
    advance(segment.state, rounds() ? DType::int8 : dtype());
    segment.draw += rounds() ? static_cast<std::uint32_t>(count) : 0;
    advance(segment.stored, stored_);
    segment.count -= count;
    return segment;
  }

 private:
  static constexpr Index task_size = Index{1} << 16;

  [[nodiscard]] bool continues(const Segment& last, const Segment& next) const {
    const Segment end = rest_of(last, last.count);
    return end.weights == next.weights && end.gradients == next.gradients && end.state == next.state &&
           end.stored == next.stored && end.lag == next.lag && end.tensor == next.tensor &&
           end.decay == next.decay && end.draw == next.draw;
  }

  DType stored_;
  Index stride_;
  SmallState small_;
  std::vector<Segment> list_;
  std::vector<std::size_t> starts_;  // of the tasks, in `list_`
  Index room_ = 0;                   // in the last task
};

}  // namespace tgraph::detail
