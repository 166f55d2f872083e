// The sizes of an eager graph's dimensions, which become known one tensor at a time.
#pragma once

#include <tgraph/run/input_sizes.hpp>
#include <tgraph/shard/collectives.hpp>

namespace tgraph::detail {

class EagerSizes {
 public:
  explicit EagerSizes(Sizes given = {}) : given_(std::move(given)) {}

  [[nodiscard]] const GlobalSizes& global() const { return global_; }

  /// `is_own` for a size that only this rank knows.
  void set(const Graph& graph, Id dim, Index size, bool is_own = false) {
    global_.extend(graph);
    const Id extent = graph.dims[dim].extent;
    const auto known = own_.find(extent);
    if (!is_own && known == own_.end()) return global_.set(graph, dim, size);
    const Index before = known != own_.end()         ? known->second
                         : global_.knows(graph, dim) ? global_.of(graph, dim)
                                                     : size;
    if (before != size)
      fail("tgraph: ", graph.dims[dim].name, " has the size ", before, " in one place and ", size,
           " in another.");
    own_[extent] = size;
  }

  /// The size of a local dimension on this rank, if a tensor gave it one.
  [[nodiscard]] std::optional<Index> own(Id dim) const {
    return own_.contains(dim) ? std::optional(own_.at(dim)) : std::nullopt;
  }

  /// Derives all that can be, and drops the relations that are then settled.
  void solve(Graph& graph, const Topology& topology) {
    global_.extend(graph);
    global_.set(graph, given_);
    set_mesh_sizes(global_, graph, topology);
    Table<Relation> open;
    // After a failure, the relation at fault must not fail every later call too.
    const auto keep_open = [&](int count) {
      for (int i = 0; i < count; ++i) {
        const Relation& relation = graph.relations[i];
        const auto is_known = [&](Id dim) { return global_.knows(graph, dim); };
        if (!is_known(relation.whole) || !std::ranges::all_of(relation.parts, is_known)) open.add(relation);
      }
      graph.relations = std::move(open);
      sound_relations_ = graph.relations.size();
    };
    try {
      global_.solve(graph);
    } catch (const Error&) {
      keep_open(sound_relations_);
      throw;
    }
    keep_open(graph.relations.size());
  }

  void require(const Graph& graph, Id dim) const {
    if (!own_.contains(graph.dims[dim].extent)) global_.require(graph, dim);
  }

  void cut(Ranges& ranges, const Graph& graph, const MeshPosition& position) {
    global_.extend(graph);
    ranges.reset(graph, global_, position);
    for (Id dim = 0; dim < graph.dims.size() && !own_.empty(); ++dim) {
      const auto size = own(graph.dims[dim].extent);
      if (size && graph.dims[dim].local_of == none) ranges.set(dim, {*size, 0, *size});
    }
  }

 private:
  Sizes given_;
  GlobalSizes global_;
  std::map<Id, Index> own_;  // by extent: those that are local
  int sound_relations_ = 0;
};

}  // namespace tgraph::detail
