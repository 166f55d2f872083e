// Where each parameter lies in the coalesced buffer of its element type. Gradients and optimizer state
// mirror it. Storage is layer-major: a layer's parameters are adjacent, and a stacked one is a strided view.
#pragma once

#include <array>
#include <tgraph/graph/extents.hpp>
#include <tgraph/graph/print.hpp>
#include <tgraph/optim/segment.hpp>

namespace tgraph::detail {

inline constexpr int dtype_count = static_cast<int>(DType::boolean) + 1;

/// A value for each element type.
template <class T>
struct PerDType : std::array<T, dtype_count> {
  T& operator[](DType dtype) { return this->at(static_cast<std::size_t>(dtype)); }
  const T& operator[](DType dtype) const { return this->at(static_cast<std::size_t>(dtype)); }
};

struct Slot {
  DType dtype = DType::f32;
  Index offset = 0;  // in elements, like the strides
  Extents sizes;
  Extents strides;
  int layers = 0;  // how many of its first dimensions are those of Stacked members

  /// Whether one layer of it has two dimensions or more.
  [[nodiscard]] bool is_matrix() const { return sizes.size() - layers >= 2; }

  [[nodiscard]] RawView view(std::byte* buffer) const {
    return {buffer + offset * size_of(dtype), dtype, sizes, strides};
  }
};

class ParameterLayout {
 public:
  ParameterLayout() = default;
  ParameterLayout(const Graph& graph, const GlobalSizes& sizes) {
    for (const Argument& parameter : graph.parameters) {
      Slot slot{parameter.dtype, 0, {}, {}, parameter.stacks.size()};
      Index count = 1;
      for (const Id dim : parameter.shape) {
        sizes.require(graph, dim);
        slot.sizes.push_back(sizes.of(graph, dim));
        count = checked_product(count, slot.sizes.back());
      }
      slot.strides = dense_view(nullptr, slot.dtype, slot.sizes).strides;
      slots_.add(slot);
    }
    elements_ = place(graph, 0, slots_.size(), 0);
  }

  [[nodiscard]] const Table<Slot>& slots() const { return slots_; }
  [[nodiscard]] Index elements(DType dtype) const { return elements_[dtype]; }

  /// The runs of the parameters in `group`, in order. Each takes in its padding, so that neighbours join.
  [[nodiscard]] std::vector<Segment> segments(const Graph& graph, int group, const Marks& decays) const {
    std::vector<Segment> pieces;
    for (int i = 0; i < slots_.size(); ++i) {
      if (graph.parameters[i].group != group) continue;
      const Slot& slot = slots_[i];
      RawView layers = slot.view(nullptr);
      while (layers.sizes.size() > slot.layers) layers.sizes.pop_back();
      layers.for_each_offset([&](Index offset) {
        pieces.push_back({slot.offset + offset, padded_count(slot), decays[i] != 0});
      });
    }
    std::ranges::sort(pieces, {}, &Segment::offset);
    std::vector<Segment> runs;
    for (const Segment& piece : pieces) {
      if (!runs.empty() && runs.back().offset + runs.back().count == piece.offset &&
          runs.back().decay == piece.decay) {
        runs.back().count += piece.count;
      } else {
        runs.push_back(piece);
      }
    }
    return runs;
  }

 private:
  /// Of one layer, up to the next cache line.
  static Index padded_count(const Slot& slot) {
    Index count = 1;
    for (int p = slot.layers; p < slot.sizes.size(); ++p) count *= slot.sizes[p];
    return round_up(count, alignment / size_of(slot.dtype));
  }

  /// Lays out one layer of the slots in [first, end), which lie `depth` Stacked members deep.
  PerDType<Index> place(const Graph& graph, int first, int end, int depth) {
    PerDType<Index> used{};
    while (first < end) {
      const auto& stacks = graph.parameters[first].stacks;
      if (stacks.size() == depth || depth >= max_rank) {
        Slot& slot = slots_[first++];
        slot.offset = used[slot.dtype];
        used[slot.dtype] += padded_count(slot);
        continue;
      }
      int last = first;
      while (last < end && graph.parameters[last].stacks.size() > depth &&
             graph.parameters[last].stacks[depth] == stacks[depth]) {
        ++last;
      }
      const PerDType<Index> layer = place(graph, first, last, depth + 1);
      const PerDType<Index> before = used;
      for (; first < last; ++first) {
        Slot& slot = slots_[first];
        slot.offset += before[slot.dtype];
        slot.strides[depth] = layer[slot.dtype];
        used[slot.dtype] = before[slot.dtype] + checked_product(layer[slot.dtype], slot.sizes[depth]);
      }
    }
    return used;
  }

  Table<Slot> slots_;
  PerDType<Index> elements_{};
};

}  // namespace tgraph::detail
