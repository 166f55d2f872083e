// Where each parameter lies in the coalesced buffer of its element type. Weights, gradients and optimizer
// state share one order: that in which a backward pass finishes the gradients. So a layer's parameters are
// adjacent, the last layer comes first, and a stacked parameter is a strided view.
#pragma once

#include <array>
#include <numeric>
#include <tgraph/core/blocks.hpp>
#include <tgraph/core/entry.hpp>
#include <tgraph/graph/print.hpp>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/optim/names.hpp>
#include <tgraph/optim/small_state.hpp>
#include <tgraph/shard/topology.hpp>

namespace tgraph::detail {

/// A value for each element type.
template <class T>
struct PerDType : std::array<T, dtype_count> {
  T& operator[](DType dtype) { return this->at(static_cast<std::size_t>(dtype)); }
  const T& operator[](DType dtype) const { return this->at(static_cast<std::size_t>(dtype)); }
};

inline Names parameter_names(const Graph& graph) {
  Names names;
  for (const Argument& parameter : graph.parameters) names.push_back(path_text(parameter.path));
  return names;
}

/// The parameters, from the last that the model comes to use to the first, with the members of a Stacked kept
/// together. In a graph with no nodes, their declarations stand for their uses.
TGRAPH_ENTRY Table<int> backward_order(const Graph& graph);

struct Slot {
  DType dtype = DType::f32;
  Index offset = 0;  // in elements, like the strides
  Extents sizes;
  Extents strides;
  Extents offsets;  // of this rank's piece, in the whole
  Extents global;
  bool held = true;           // false on a rank outside its mesh, and if the layout leaves it out
  bool is_first_copy = true;  // of its piece
  bool is_everywhere = true;  // whole, on every rank
  int layers = 0;             // how many of its first dimensions are those of Stacked members
  // One that is quantized has memory of its own, with these `Blocks`.
  Quantization quantized = {};
  Index lines = 0, depth = 0;

  /// Whether one layer of it has two dimensions or more.
  [[nodiscard]] bool is_matrix() const { return sizes.size() - layers >= 2; }

  /// The product of the sizes from `position` on.
  [[nodiscard]] Index count_from(int position) const {
    return std::accumulate(sizes.begin() + position, sizes.end(), Index{held}, std::multiplies{});
  }
  /// Of one layer, up to a cache line even in 16 bits, so that masters and their weights have equal gaps.
  [[nodiscard]] Index padded_count() const {
    return round_up(count_from(layers), alignment / std::min<Index>(size_of(dtype), 2));
  }

  [[nodiscard]] RawView view(std::byte* buffer) const {
    return {buffer + offset * size_of(dtype), dtype, sizes, strides};
  }

  /// Blocks lie where they do in the whole, so that no value depends on the mesh. A piece holds all of those
  /// that it has a part of.
  void quantize(Quantization how) {
    quantized = how;
    dtype = how.format;
    Index whole = 1, first = 0;
    for (int p = how.end - 1; p >= how.first; whole *= global[p--])
      first += offsets[p] * (strides[p] = whole);
    const Index row = strides[how.first], begin = offsets[how.first] * row / Blocks::length * Blocks::length;
    depth = std::min(round_up((offsets[how.first] + sizes[how.first]) * row, Blocks::length), whole) - begin;
    offset = first - begin;
    lines = 1;
    for (int p = sizes.size() - 1; p >= -1; --p) {
      if (p == layers - 1) lines = round_up(lines, Blocks::lines);
      if (p < 0 || (p >= how.first && p < how.end)) continue;
      strides[p] = checked_product(lines, Blocks(dtype, depth).pitch);
      lines *= std::max<Index>(sizes[p], 1);
    }
    if (count_from(0) == 0) lines = 0;
  }
  [[nodiscard]] Index block_bytes() const {
    return lines / Blocks::lines * Blocks(dtype, depth).panel_bytes();
  }
};

/// What a layout holds.
struct Contents {
  Table<int> order;                        // all the parameters
  int Argument::* dist = &Argument::dist;  // which of their placements
  DType storage = DType::f32;              // of the f32 ones, but for statistics
  Marks left_out = {};                     // empty for none
  std::span<const bool> small_signs = {};  // of a rule whose f32 state this is, and which keeps it in 8 bits
};

class ParameterLayout {
 public:
  /// One layer of one parameter.
  struct Entry {
    int parameter = 0;
    Index offset = 0;
    Index layer = 0;  // among this rank's, in row-major order
  };

  ParameterLayout() = default;

  /// The pieces of one rank.
  ParameterLayout(const Graph& graph, const GlobalSizes& sizes, const Topology& topology, int rank,
                  Contents contents)
      : contents_(std::move(contents)) {
    Index tensors = 0;
    for (int i = 0; i < graph.parameters.size(); ++i) {
      const Slot& slot = slots_[slots_.add(piece_for(graph, i, sizes, topology, rank))];
      tensors +=
          std::accumulate(slot.sizes.begin(), slot.sizes.begin() + slot.layers, Index{1}, std::multiplies{});
    }
    if (tensors > most_tensors)
      fail("tgraph: the parameters have ", tensors, " layers in all, and the limit is ", most_tensors, ".");
    place(graph, 0, slots_.size(), {});
    for (Slot& slot : slots_) {
      for (int p = 0; p < slot.layers && !is_quantized(slot.dtype); ++p)
        slot.strides[p] -= slot.sizes[p] > 1 ? slot.offset : 0;
    }
  }

  /// Takes on the parameters of another, whose offsets stay those in its own buffers.
  void append(const ParameterLayout& other) {
    const int first = slots_.size();
    contents_.storage = other.contents_.storage;
    for (const int parameter : other.contents_.order) contents_.order.add(first + parameter);
    for (const Slot& slot : other.slots_) slots_.add(slot);
    for (const Entry& entry : other.entries_)
      entries_.add({first + entry.parameter, entry.offset, entry.layer});
  }

  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] const Table<Slot>& slots() const { return slots_; }
  /// In their order. The list has the same parameters on every rank, and in every layout with this order.
  [[nodiscard]] const Table<Entry>& entries() const { return entries_; }
  [[nodiscard]] Index elements(DType dtype) const { return elements_[dtype]; }

  [[nodiscard]] bool is_small(DType dtype) const {
    return dtype == DType::f32 && !contents_.small_signs.empty();
  }

  /// Of one buffer.
  [[nodiscard]] Index bytes(DType dtype) const {
    return is_small(dtype) ? SmallState::bytes_for(elements(dtype)) : elements(dtype) * size_of(dtype);
  }

  [[nodiscard]] Index bytes() const {
    Index total = 0;
    for (int dtype = 0; dtype < dtype_count; ++dtype) total += bytes(static_cast<DType>(dtype));
    for (const Slot& slot : slots_) total += slot.block_bytes();
    return total;
  }

 private:
  static constexpr Index most_tensors = Index{1} << 24;

  [[nodiscard]] Slot piece_for(const Graph& graph, int index, const GlobalSizes& sizes,
                               const Topology& topology, int rank) const {
    const Argument& parameter = graph.parameters[index];
    const int placed = parameter.*contents_.dist == none ? parameter.dist : parameter.*contents_.dist;
    const Dist dist = placed == none ? Dist{} : graph.dists[placed];
    const MeshPosition& mesh = topology.position(rank);
    Slot slot;
    slot.dtype = parameter.dtype == DType::f32 && !parameter.is_wide ? contents_.storage : parameter.dtype;
    slot.layers = parameter.stacks.size();
    const bool left_out = !contents_.left_out.empty() && contents_.left_out[index];
    slot.is_first_copy = slot.held = !left_out && topology.holds(dist.mesh, rank);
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
        piece =
            axis == graph.pipeline.axis
                ? graph.pipeline.piece(piece, mesh.coordinate[axis])
                : piece_of(piece, unit, ceil_div(piece.size / unit, mesh.size[axis]), mesh.coordinate[axis]);
        slot.is_everywhere = slot.is_everywhere && mesh.size[axis] == 1;
      }
      slot.sizes.push_back(slot.held || p < slot.layers ? piece.size : 0);
      slot.offsets.push_back(piece.offset);
    }
    for (int axis = 0; axis < max_axes; ++axis) {
      const bool spanned = !graph.meshes.empty() && graph.meshes[std::max(dist.mesh, 0)].spans(axis);
      if (spanned && dist.sharded[axis] == none && mesh.coordinate[axis] > 0) slot.is_first_copy = false;
    }
    slot.is_everywhere = slot.is_everywhere && dist.mesh <= 0;
    slot.strides = dense_view(nullptr, slot.dtype, slot.sizes).strides;
    if (is_quantized(parameter.quantized.format) && !left_out) slot.quantize(parameter.quantized);
    return slot;
  }

  /// Lays out the parameters at [first, end) of the order, at one index of each Stacked member around them.
  void place(const Graph& graph, int first, int end, const Extents& layer) {
    const int depth = layer.size();
    const auto stacks = [&](int at) -> const auto& { return graph.parameters[contents_.order[at]].stacks; };
    while (first < end) {
      if (stacks(first).size() == depth || depth >= max_rank) {
        add_entry(contents_.order[first++], layer);
        continue;
      }
      int last = first;
      while (last < end && stacks(last).size() > depth && stacks(last)[depth] == stacks(first)[depth]) ++last;
      Extents inner = layer;
      inner.push_back(slots_[contents_.order[first]].sizes[depth]);
      while (inner.back()-- > 0) place(graph, first, last, inner);
      first = last;
    }
  }

  // The stride along a layer dimension holds the offset of its index 1 until the constructor ends.
  void add_entry(int parameter, const Extents& layer) {
    Slot& slot = slots_[parameter];
    if (is_quantized(slot.dtype)) return void(entries_.add({parameter, 0}));
    slot.offset = elements_[slot.dtype];
    elements_[slot.dtype] = checked_product(slot.offset + slot.padded_count(), 1);
    Index number = 0;
    for (int p = 0; p < layer.size(); ++p) number = number * slot.sizes[p] + layer[p];
    entries_.add({parameter, slot.offset, number});
    if (std::accumulate(layer.begin(), layer.end(), Index{0}) == 1) slot.strides[layer.find(1)] = slot.offset;
  }

  Contents contents_;
  Table<Slot> slots_;
  Table<Entry> entries_;
  PerDType<Index> elements_{};
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)
TGRAPH_ENTRY Table<int> backward_order(const Graph& graph) {
  const int count = graph.parameters.size();
  Table<Id> first_use(count, graph.size());
  Table<int> shown(graph.size(), none);
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    if (is_parameter(node)) shown[id] = node.index();
    if (is_view(node)) shown[id] = shown[node.in[0]];
    for (const Id operand : node.in) {
      if (shown[id] == none && shown[operand] != none)
        first_use[shown[operand]] = std::min(first_use[shown[operand]], id);
    }
  }
  using Use = std::pair<Id, int>;
  std::map<std::pair<int, std::uint64_t>, Use> of_stack;
  for (int i = 0; i < count; ++i) {
    for (int depth = 0; depth < graph.parameters[i].stacks.size(); ++depth) {
      Use& use =
          of_stack.try_emplace({depth, graph.parameters[i].stacks[depth]}, first_use[i], i).first->second;
      use = std::min(use, {first_use[i], i});
    }
  }
  std::map<std::vector<Use>, int, std::greater<>> sorted;
  for (int i = 0; i < count; ++i) {
    std::vector<Use> key;
    for (const std::uint64_t stack : graph.parameters[i].stacks)
      key.push_back(of_stack[{std::ssize(key), stack}]);
    key.emplace_back(first_use[i], i);
    sorted.emplace(key, i);
  }
  Table<int> order;
  for (const auto& entry : sorted) order.add(entry.second);
  return order;
}
// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
