// Where each value lies at given ranges: at an offset in one of a few memories, whose addresses may change
// from run to run.
#pragma once

#include <tgraph/run/schedule.hpp>

namespace tgraph::detail {

struct Store;

/// The inputs, the outputs, the arena, the parameters and their gradients, numbered in that order.
class Memories {
 public:
  /// What is there of a tensor.
  struct Layout {
    RawView view;
    Extents offsets = {};
    const Store* weights = nullptr;  // if it shows those
    const Blocks* blocks = nullptr;  // and they are quantized
  };

  constexpr Memories(const Graph& graph, int outputs)
      : inputs_(graph.inputs.size()), arena_(inputs_ + outputs), parameters_(graph.parameters.size()) {
    addresses.assign(gradient(parameters_), nullptr);
    layouts.assign(addresses.size(), {});
  }

  [[nodiscard]] constexpr int output(int number) const { return inputs_ + number; }
  [[nodiscard]] constexpr int arena() const { return arena_; }
  [[nodiscard]] constexpr int parameter(int number) const { return arena_ + 1 + number; }
  [[nodiscard]] constexpr int gradient(int number) const { return parameter(parameters_ + number); }

  constexpr void set(int memory, const Layout& layout) {
    layouts[memory] = layout;
    addresses[memory] = std::exchange(layouts[memory].view.data, nullptr);
  }

  Table<std::byte*> addresses;
  int moving = std::numeric_limits<int>::max();  // those from this number on keep their addresses
  Table<Layout> layouts;

 private:
  int inputs_, arena_, parameters_;
};

/// An empty tensor may have no memory.
constexpr std::byte* offset_from(std::byte* base, Index offset) {
  return base == nullptr ? nullptr : base + offset;
}

struct Place {
  RawView view;  // with no data
  int memory = 0;
  Index offset = 0;  // in bytes
  Index pace = 0;    // what the next pass of a scan adds to that
};

class Places {
 public:
  /// `scan` is the scope whose passes give the paces. In a tile loop, each worker has a `lane`.
  constexpr Places(const Schedule& schedule, const Memories& memories, const Ranges& ranges,
                   Id scan = top_scope, int lane = 0)
      : schedule_(schedule),
        graph_(schedule.graph),
        memories_(memories),
        ranges_(ranges),
        scan_(scan),
        lane_(lane) {}

  [[nodiscard]] constexpr Place of(Id id) const {
    id = schedule_.facts[id].alike;
    const NodeRecord& node = graph_[id];
    const Home& home = schedule_.storage[id];
    if (home.sink != none) return in(home.sink, home.operand);
    if (home.over != none) return of(home.over);
    switch (node.op->does.lies) {
      case Lies::with_caller:
        return piece_in(node.index(), node);
      case Lies::in_weights:
        return piece_in(memories_.parameter(node.index()), node);
      case Lies::in_gradients:
        return {memories_.layouts[memories_.gradient(node.index())].view, memories_.gradient(node.index())};
      case Lies::in_operand:
        return viewed(id);
      case Lies::nowhere:
        return {};
      case Lies::apart:
        break;
    }
    const RawView view = dense_view(nullptr, node.dtype, ranges_.extents(node.shape));
    if (home.buffer == none) return {view, memories_.arena()};
    const int output = schedule_.output_of[home.buffer];
    return output == none ? of(schedule_.blocks[home.buffer], view) : Place{view, memories_.output(output)};
  }

  [[nodiscard]] constexpr Place of(const Block& block, const RawView& view = {}) const {
    const Index lane = block.turns == 0 ? lane_ : ranges_.pass(graph_.pipeline.loop) % block.turns;
    return {view, memories_.arena(), block.offset + lane * block.pitch};
  }

  /// The part of the memory of `id` that an operand of it fills, with that operand's dimensions.
  [[nodiscard]] constexpr Place in(Id id, int operand) const {
    const NodeRecord& node = graph_[id];
    return slid(through(id, at_window(of(id), id), the_result, operand), node, node.shape,
                graph_[node.in[operand]].shape);
  }

  /// From the start of `place` to that of the node's window, if it has one.
  [[nodiscard]] constexpr Place at_window(Place place, Id id) const {
    const Indexing& at = graph_[id].at;
    if (at.start == Start{}) return place;
    const Index step = place.view.strides[at.position] * size_of(place.view.dtype);
    place.offset += ranges_.start(graph_, at.start) * step;
    if (at.start.scan == scan_) place.pace += graph_.scopes[scan_].reverse ? -step : step;
    return place;
  }

  /// What the tensor `to` of a node sees of the memory of its tensor `from`. It has stride 0 along what that
  /// lacks.
  [[nodiscard]] constexpr Place through(Id id, Place place, int from, int to) const {
    const Rule& rule = schedule_.facts[id].rule;
    Extents source = std::exchange(place.view.strides, {});
    place.view.sizes = ranges_.extents(graph_[to == the_result ? id : graph_[id].in[to]].shape);
    for (int p = 0; p < place.view.sizes.size(); ++p) place.view.strides.push_back(0);
    for (int f = rule.factors.size() - 1; f >= 0; --f) {
      const int position = rule.position_of(f, from);
      if (position == none) continue;
      if (const int seen = rule.position_of(f, to); seen != none) place.view.strides[seen] = source[position];
      source[position] *= ranges_[rule.factors[f].dim].size;
    }
    return place;
  }

  /// Whether a copy into the node fills all of it, and repeats an operand that lacks dimensions.
  static constexpr bool spreads(const NodeRecord& node) {
    return node.at.position == none && node.op->does.hosts;
  }

  /// What a step reads and writes that copies an operand into the memory of `id`. Both have the same sizes.
  [[nodiscard]] constexpr std::pair<Place, Place> of_copy(Id id, int operand) const {
    const NodeRecord& node = graph_[id];
    const Place from = of(node.in[operand]);
    if (spreads(node)) return {through(id, from, operand, the_result), of(id)};
    if (node.at.position != none || !schedule_.facts[id].rule.factors.empty()) return {from, in(id, operand)};
    // With no factors to go by, the elements keep their order.
    Place to = of(id);
    to.view = dense_view(nullptr, to.view.dtype, from.view.sizes);
    return {from, to};
  }

 private:
  /// The node's piece of a tensor, of which that memory has at least as much.
  [[nodiscard]] constexpr Place piece_in(int memory, const NodeRecord& node) const {
    const Memories::Layout& stored = memories_.layouts[memory];
    Place place{stored.view, memory};
    for (int p = 0; p < node.shape.size(); ++p) {
      const Range range = ranges_[node.shape[p]];
      place.offset +=
          (range.offset - (stored.offsets.empty() ? 0 : stored.offsets[p])) * place.view.strides[p];
      place.view.sizes[p] = range.size;
    }
    place.offset *= size_of(place.view.dtype);
    return place;
  }

  [[nodiscard]] constexpr Place viewed(Id id) const {
    const NodeRecord& node = graph_[id];
    return slid(through(id, at_window(of(node.in[0]), id), 0, the_result), node, graph_[node.in[0]].shape,
                node.shape);
  }

  /// Gives a place in the wide tensor of a node the strides of its windows, if it has any.
  [[nodiscard]] constexpr Place slid(Place place, const NodeRecord& node, const Shape& wide,
                                     const Shape& narrow) const {
    RawView& view = place.view;
    if (node.at.slides == none || view.count() == 0) return place;
    for (const Sliding& slide : graph_.slides[node.at.slides].along) {
      const Index step = view.strides[slide.narrow];
      place.offset += step * local_shift(slide, wide, narrow, ranges_) * size_of(view.dtype);
      view.strides[slide.narrow] = step * slide.stride;
      if (slide.tap != none) view.strides[slide.tap] = step * slide.dilation;
    }
    return place;
  }

  const Schedule& schedule_;
  const Graph& graph_;
  const Memories& memories_;
  const Ranges& ranges_;
  Id scan_;
  int lane_;
};

}  // namespace tgraph::detail
