// Where each parameter lies in the coalesced buffer of its element type. Gradients and optimizer state
// mirror it. Storage is layer-major: a layer's parameters are adjacent, and a stacked one is a strided view.
#pragma once

#include <array>
#include <tgraph/graph/print.hpp>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/optim/segment.hpp>
#include <tgraph/shard/topology.hpp>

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
  Extents offsets;  // of this rank's piece, in the whole
  Extents global;
  bool held = true;           // false on a rank outside its mesh
  bool is_first_copy = true;  // of its piece
  bool is_everywhere = true;  // whole, on every rank
  Index order = 0;            // its offset if every parameter had one element a layer
  Extents order_strides;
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

  /// The pieces of one rank.
  ParameterLayout(const Graph& graph, const GlobalSizes& sizes, const Topology& topology, int rank) {
    for (const Argument& parameter : graph.parameters)
      slots_.add(piece_for(graph, parameter, sizes, topology, rank));
    place(graph, 0, slots_.size(), 0, [](const Slot& /*slot*/) { return Index{1}; });
    for (Slot& slot : slots_) {
      slot.order = slot.offset;
      slot.order_strides = slot.strides;
    }
    elements_ = place(graph, 0, slots_.size(), 0, padded_count);
  }

  [[nodiscard]] const Table<Slot>& slots() const { return slots_; }
  [[nodiscard]] Index elements(DType dtype) const { return elements_[dtype]; }

  /// The runs of the `chosen` parameters, in order. Each takes in its padding, so that neighbours join.
  /// Their number does not depend on the rank, and some may be empty.
  [[nodiscard]] std::vector<Segment> segments(const Marks& chosen, const Marks& decays) const {
    std::map<Index, Segment> pieces;
    for (int i = 0; i < slots_.size(); ++i) {
      const Slot& slot = slots_[i];
      if (!chosen[i]) continue;
      RawView layers = slot.view(nullptr);
      while (layers.sizes.size() > slot.layers) layers.sizes.pop_back();
      std::vector<Index> offsets;
      layers.for_each_offset([&](Index offset) { offsets.push_back(slot.offset + offset); });
      layers.strides = slot.order_strides;
      auto offset = offsets.begin();
      layers.for_each_offset(
          [&](Index order) { pieces[slot.order + order] = {*offset++, padded_count(slot), decays[i] != 0}; });
    }
    std::vector<Segment> runs;
    for (const auto& [order, piece] : pieces) {
      if (pieces.contains(order - 1) && runs.back().decay == piece.decay) {
        runs.back().count += piece.count;
      } else {
        runs.push_back(piece);
      }
    }
    return runs;
  }

 private:
  static Slot piece_for(const Graph& graph, const Argument& parameter, const GlobalSizes& sizes,
                        const Topology& topology, int rank) {
    const Dist dist = parameter.dist == none ? Dist{} : graph.dists[parameter.dist];
    const MeshPosition& mesh = topology.position(rank);
    Slot slot;
    slot.dtype = parameter.dtype;
    slot.layers = parameter.stacks.size();
    slot.is_first_copy = slot.held = topology.holds(dist.mesh, rank);
    Index count = 1;
    for (int p = 0; p < parameter.shape.size(); ++p) {
      const Id dim = parameter.shape[p];
      sizes.require(graph, dim);
      Range piece{sizes.of(graph, dim)};
      count = checked_product(count, piece.size);
      slot.global.push_back(piece.size);
      for (int axis = 0; axis < max_axes; ++axis) {
        if (dist.sharded[axis] != p) continue;
        sizes.require(graph, graph.grain(dim));
        const Index unit = sizes.of(graph, dim) / sizes.of(graph, graph.grain(dim));
        piece = piece_of(piece, unit, ceil_div(piece.size / unit, mesh.size[axis]), mesh.coordinate[axis]);
        slot.is_everywhere = slot.is_everywhere && mesh.size[axis] == 1;
      }
      slot.sizes.push_back(slot.held || p < slot.layers ? piece.size : 0);
      slot.offsets.push_back(piece.offset);
    }
    for (int axis = 0; axis < max_axes && dist.mesh != none; ++axis) {
      const bool is_copy =
          graph.meshes[dist.mesh].spans(axis) && dist.sharded[axis] == none && mesh.coordinate[axis] > 0;
      slot.is_first_copy = slot.is_first_copy && !is_copy;
    }
    slot.is_everywhere = slot.is_everywhere && dist.mesh <= 0;
    slot.strides = dense_view(nullptr, slot.dtype, slot.sizes).strides;
    return slot;
  }

  /// Of one layer, up to the next cache line.
  static Index padded_count(const Slot& slot) {
    Index count = 1;
    for (int p = slot.layers; p < slot.sizes.size(); ++p) count *= slot.sizes[p];
    return round_up(count, alignment / size_of(slot.dtype));
  }

  /// Lays out one layer of the slots in [first, end), which lie `depth` Stacked members deep.
  PerDType<Index> place(const Graph& graph, int first, int end, int depth, Index (*count)(const Slot&)) {
    PerDType<Index> used{};
    while (first < end) {
      const auto& stacks = graph.parameters[first].stacks;
      if (stacks.size() == depth || depth >= max_rank) {
        Slot& slot = slots_[first++];
        slot.offset = used[slot.dtype];
        used[slot.dtype] += count(slot);
        continue;
      }
      int last = first;
      while (last < end && graph.parameters[last].stacks.size() > depth &&
             graph.parameters[last].stacks[depth] == stacks[depth]) {
        ++last;
      }
      const PerDType<Index> layer = place(graph, first, last, depth + 1, count);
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
