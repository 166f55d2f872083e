// Runs an exchange. Every rank can work out every other's block, so each pair of ranks knows, with no talk,
// the overlap that one sends to the other.
#pragma once

#include <tgraph/comm/combine.hpp>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/comm/postings.hpp>
#include <tgraph/cpu/kernels.hpp>
#include <tgraph/shard/collectives.hpp>
#include <tgraph/shard/topology.hpp>
#include <tgraph/tensor/engine.hpp>

namespace tgraph::detail {

class Exchanger {
 public:
  Exchanger(const Graph& graph, const Ranges& ranges, const Topology& topology, Engine& engine)
      : graph_(graph), ranges_(ranges), topology_(topology), engine_(engine), rank_(engine.rank()) {
    const auto most = static_cast<std::size_t>(topology.ranks());
    for (auto* list : {&sends_, &receives_}) list->reserve(most);
    for (auto* list : {&packed_, &arrivals_}) list->reserve(most);
  }

  /// `source` and `target` count only on the ranks of their meshes. `scratch` has room for one of `rounds`
  /// equal parts of the source, and of the target once for each share of it.
  void run(const NodeRecord& node, const RawView& source, const RawView& target, bool accumulate,
           std::byte* scratch, Index rounds) {
    node_ = &node;
    rounds_ = rounds;
    for (round_ = 0; round_ < rounds; ++round_) {
      stage_round(source, scratch);
      engine_.exchange(sends_, receives_, {scratch, free_}, !crosses_stages(graph_, node));
      unpack(target, accumulate);
    }
    keep_own(source, target, accumulate);
  }

  // The same in one round, and in two halves between which the rank does other work.

  void start(const NodeRecord& node, const RawView& source, std::byte* scratch, Postings& messages) {
    node_ = &node;
    rounds_ = 1;
    round_ = 0;
    stage_round(source, scratch);
    for (const Transfer& transfer : receives_) messages.receive(transfer, Topic::weights);
    for (const Transfer& transfer : sends_) messages.send(transfer, Topic::weights);
  }

  void finish(const RawView& source, const RawView& target, bool accumulate, Postings& messages) {
    messages.complete();
    unpack(target, accumulate);
    keep_own(source, target, accumulate);
  }

 private:
  /// In global indices.
  struct Box {
    Extents offsets, sizes;
    Index count = 0;
    friend bool operator==(const Box&, const Box&) = default;
  };

  struct Parcel {
    Box box;
    std::byte* staged;
  };

  [[nodiscard]] const Shape& source_shape() const { return graph_[node_->in[0]].shape; }

  void stage_round(const RawView& source, std::byte* scratch) {
    const auto movement = node_->attrs.as<Movement>();
    free_ = scratch;
    for (auto* list : {&sends_, &receives_}) list->clear();
    for (auto* list : {&packed_, &arrivals_}) list->clear();
    for (int peer = 0; peer < topology_.ranks(); ++peer) {
      if (peer != rank_) pack(source, peer);
    }
    // By coordinate, not by rank, so that shares combine in the order of an all-reduce.
    const std::span<const int> order =
        movement.axis == none ? std::span<const int>() : topology_.ranks_of(movement.axis);
    for (int place = 0; place < (order.empty() ? topology_.ranks() : std::ssize(order)); ++place) {
      const int sender = order.empty() ? place : order[static_cast<std::size_t>(place)];
      if (sender != rank_ || movement.reduction != Reduction::none) expect(source, sender);
    }
  }

  void keep_own(const RawView& source, const RawView& target, bool accumulate) const {
    const Box own = overlap(rank_, rank_);
    if (own.count == 0 || node_->attrs.as<Movement>().reduction != Reduction::none || has_effect(*node_))
      return;
    engine_.copy(part_of(source, source_shape(), own), part_of(target, node_->shape, own), accumulate);
  }

  /// Of the ranks that hold copies, the one in line with the receiver sends.
  [[nodiscard]] bool serves(int sender, int receiver) const {
    const Dist& from = graph_.dists[node_->attrs.as<Movement>().from];
    const Dist& to = graph_.dists[node_->attrs.as<Movement>().to];
    if (!topology_.holds(from.mesh, sender) || !topology_.holds(to.mesh, receiver)) return false;
    const MeshRecord& mesh = graph_.meshes[from.mesh];
    return std::ranges::all_of(mesh.axes, [&](int axis) {
      const bool all_needed = from.sharded[axis] != none || from.partial[axis] != to.partial[axis];
      return !mesh.spans(axis) || all_needed ||
             topology_.position(sender).coordinate[axis] == topology_.position(receiver).coordinate[axis];
    });
  }

  [[nodiscard]] Box overlap(int sender, int receiver) const {
    Box box;
    if (!serves(sender, receiver)) return box;
    box.count = 1;
    for (int p = 0; p < node_->shape.size(); ++p) {
      const Range has = ranges_.at(graph_, source_shape()[p], topology_.position(sender));
      const Range wants = ranges_.at(graph_, node_->shape[p], topology_.position(receiver));
      box.offsets.push_back(std::max(has.offset, wants.offset));
      box.sizes.push_back(std::min(has.offset + has.size, wants.offset + wants.size) - box.offsets.back());
      box.count *= std::max<Index>(box.sizes.back(), 0);
    }
    return box;
  }

  [[nodiscard]] RawView part_of(RawView view, const Shape& shape, const Box& box) const {
    for (int p = 0; p < shape.size(); ++p) view.advance(p, box.offsets[p] - ranges_[shape[p]].offset);
    view.sizes = box.sizes;
    return view;
  }

  /// The box's elements that move in this round, in row-major order.
  [[nodiscard]] Range now(const Box& box) const {
    return piece_of({box.count}, 1, ceil_div(box.count, rounds_), round_);
  }
  [[nodiscard]] Index bytes(const Box& box) const { return now(box).size * size_of(node_->dtype); }
  Parcel stage(const Box& box) { return {box, std::exchange(free_, free_ + bytes(box))}; }

  /// Calls `copy(part, staged)` with views that together hold this round's elements of the parcel's box.
  void for_each_part(const RawView& tensor, const Shape& shape, const Parcel& parcel,
                     const auto& copy) const {
    const RawView whole = part_of(tensor, shape, parcel.box);
    const Extents units = dense_view(nullptr, whole.dtype, whole.sizes).strides;
    const Range range = now(parcel.box);
    for (Index at = range.offset, end = at + range.size; at < end;) {
      RawView part = whole;
      for (int p = 0; p < units.size(); ++p) {
        const Index index = at / units[p] % whole.sizes[p];
        part.advance(p, index);
        const bool fits = at % units[p] == 0 && end - at >= units[p];
        part.sizes[p] = fits ? std::min(whole.sizes[p] - index, (end - at) / units[p]) : 1;
        if (fits) break;
      }
      copy(part,
           dense_view(parcel.staged + (at - range.offset) * size_of(node_->dtype), node_->dtype, part.sizes));
      at += part.count();
    }
  }

  void fill(const Parcel& parcel, const RawView& source) const {
    for_each_part(source, source_shape(), parcel,
                  [&](const RawView& part, const RawView& staged) { engine_.copy(part, staged, false); });
  }

  // Receivers that want the same block share its parcel.
  void pack(const RawView& source, int receiver) {
    const Box box = overlap(rank_, receiver);
    if (bytes(box) == 0) return;
    auto parcel = std::ranges::find(packed_, box, &Parcel::box);
    if (parcel == packed_.end()) {
      parcel = packed_.insert(parcel, stage(box));
      fill(*parcel, source);
    }
    sends_.push_back({receiver, parcel->staged, bytes(box)});
  }

  void expect(const RawView& source, int sender) {
    const Box box = overlap(sender, rank_);
    if (bytes(box) == 0) return;
    const Parcel& parcel = arrivals_.emplace_back(stage(box));
    sender == rank_ ? fill(parcel, source) : receives_.push_back({sender, parcel.staged, bytes(box)});
  }

  void unpack(const RawView& target, bool accumulate) {
    const Reduction reduction = node_->attrs.as<Movement>().reduction;
    for (auto first = arrivals_.begin(); first != arrivals_.end(); ++first) {
      if (first->box.count == 0) continue;
      for (auto share = first + 1; share != arrivals_.end() && reduction != Reduction::none; ++share) {
        if (share->box != first->box) continue;
        engine_.combine(first->staged, share->staged, now(first->box).size, node_->dtype, reduction);
        share->box.count = 0;
      }
      for_each_part(target, node_->shape, *first, [&](const RawView& part, const RawView& staged) {
        engine_.copy(staged, part, accumulate);
      });
    }
  }

  const Graph& graph_;
  const Ranges& ranges_;
  const Topology& topology_;
  Engine& engine_;
  int rank_;
  const NodeRecord* node_ = nullptr;
  Index rounds_ = 1, round_ = 0;
  std::byte* free_ = nullptr;
  std::vector<Transfer> sends_, receives_;
  std::vector<Parcel> packed_, arrivals_;
};

inline Group group_along(const Topology& topology, int axis) {
  return {topology.stride(axis), static_cast<int>(topology.fullest().size[axis]), topology.ranks_of(axis)};
}

/// The ranks of one stage. A pipeline's axis is the outermost.
inline Group stage_group(const Graph& graph, const Topology& topology) {
  return {1, topology.stride(graph.pipeline.axis), topology.ranks_of(graph.pipeline.axis)};
}

/// Collective.
inline void prepare_axes(Communicator& ranks, const Graph& graph, const Topology& topology) {
  for (int axis = 0; axis < graph.axes.size(); ++axis) ranks.prepare(group_along(topology, axis));
  if (graph.pipeline.axis != none) ranks.prepare(stage_group(graph, topology));
}

/// `view` is dense. A rank that has no part in it passes none.
inline void all_reduce(const RawView* view, const NodeRecord& node, const Topology& topology,
                       Engine& engine) {
  const Index count = view == nullptr ? 0 : view->count();
  engine.all_reduce(group_along(topology, node.attrs.as<Movement>().axis), count == 0 ? nullptr : view->data,
                    count, node.dtype, node.attrs.as<Movement>().reduction);
}

}  // namespace tgraph::detail
