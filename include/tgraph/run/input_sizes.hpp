// The sizes of one run, from those of its inputs.
#pragma once

#include <tgraph/run/exchange.hpp>
#include <tgraph/shard/collectives.hpp>

namespace tgraph::detail {

/// Every rank's two pieces in a `dist_reshape` must have equal numbers of elements.
inline void check_local_reshapes(const Graph& graph, const Ranges& ranges, const Topology& topology) {
  for (Id id = 0; id < graph.size(); ++id) {
    for (int rank = 0; is_op<LocalReshape>(graph[id]) && rank < topology.ranks(); ++rank) {
      const auto count = [&](Id of) {
        Index elements = 1;
        for (const Id dim : graph[of].shape) elements *= ranges.at(graph, dim, topology.position(rank)).size;
        return elements;
      };
      if (!topology.holds(graph[id].mesh, rank) || count(id) == count(graph[id].in[0])) continue;
      fail("tgraph::dist_reshape: at ", node_text(graph, id), ", rank ", rank, " has ",
           count(graph[id].in[0]), " elements, but its piece of the result has ", count(id), ".");
    }
  }
}

/// With no pass, nothing would write a scan's sums.
inline void check_scans(const Graph& graph, const Ranges& ranges) {
  for (Id loop = 1; loop < graph.scopes.size(); ++loop) {
    const DimRecord& dim = graph.dims[graph.scopes[loop].dim];
    if (dim.local_of == none && ranges.passes(graph, loop) == 0)
      fail("tgraph: a scan needs an index, and ", dim.name, " has none.");
  }
}

/// Gives each `Along` dimension the size of its axis.
inline void set_mesh_sizes(GlobalSizes& sizes, const Graph& graph, const Topology& topology) {
  for (Id dim = 0; dim < graph.dims.size(); ++dim) {
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      if (is_along(graph.dims[dim].name, graph.axes[axis]))
        sizes.set(graph, dim, topology.fullest().size[axis]);
    }
  }
}

/// The sizes that the ranks give one local dimension. No rank can tell the global size from its own, and all
/// must refuse a wrong one alike.
class ShardSizes {
 public:
  ShardSizes(const Graph& graph, const Topology& topology, Communicator* ranks, const DimRecord& local)
      : graph_(graph),
        topology_(topology),
        ranks_(ranks),
        shard_(local.local_of),
        mesh_(local.mesh),
        reported_(topology.ranks()) {}

  [[nodiscard]] Id shard() const { return shard_; }

  /// Collective.
  void gather(Index own) {
    std::ranges::fill(reported_, 0);
    reported_[ranks_ == nullptr ? 0 : ranks_->rank()] = own;
    if (ranks_ != nullptr)
      ranks_->all_reduce({1, ranks_->size()}, reported_.begin(), reported_.size(), DType::i64,
                         Reduction::sum);
  }

  /// The sum over one rank for each shard.
  [[nodiscard]] Index global_size() const {
    const MeshRecord& mesh = graph_.meshes[mesh_];
    Index total = 0;
    for (int rank = 0; rank < topology_.ranks(); ++rank) {
      MeshPosition rest = topology_.position(rank);
      for (Id dim = shard_; graph_.dims[dim].parent != none; dim = graph_.dims[dim].parent)
        rest.coordinate[graph_.dims[dim].cut.axis] = 0;
      const auto is_first = [&](int axis) { return !mesh.spans(axis) || rest.coordinate[axis] == 0; };
      if (topology_.holds(mesh_, rank) && std::ranges::all_of(mesh.axes, is_first)) total += reported_[rank];
    }
    return total;
  }

  void check(const Ranges& ranges) const {
    for (int rank = 0; rank < topology_.ranks(); ++rank) {
      const Range shard = ranges.at(graph_, shard_, topology_.position(rank));
      if (!topology_.holds(mesh_, rank) || shard.size == reported_[rank]) continue;
      fail("tgraph: rank ", rank, " has ", reported_[rank], " of the ", shard.global, " indices of ",
           graph_.dims[shard_].name, ", but its shard has ", shard.size, ".");
    }
  }

 private:
  const Graph& graph_;
  const Topology& topology_;
  Communicator* ranks_;
  Id shard_;
  int mesh_;
  Table<Index> reported_;
};

class InputSizes {
 public:
  /// `fixed` has the sizes that no run can change. `given` are those of the options.
  InputSizes(const Graph& graph, GlobalSizes fixed, GlobalSizes bounds, const Sizes& given,
             const Topology& topology, Communicator* ranks)
      : graph_(graph), topology_(topology), fixed_(std::move(fixed)), bounds_(std::move(bounds)) {
    fixed_.extend(graph);
    bounds_.extend(graph);
    sizes_ = bounds_;
    ranges_.reset(graph, bounds_, {});
    for (const Size& size : given) {
      const auto* found = std::ranges::find(graph.dims, size.name, &DimRecord::name);
      if (found != graph.dims.end()) given_.add(static_cast<Id>(found - graph.dims.begin()));
    }
    for (int input = 0; input < graph.inputs.size(); ++input) {
      for (int p = 0; p < graph.inputs[input].shape.size(); ++p) {
        const DimRecord& dim = graph.dims[graph.inputs[input].shape[p]];
        if (dim.local_of != none) locals_.push_back({input, p, {graph, topology, ranks, dim}});
      }
    }
  }

  /// Whether another rank's inputs bear on them.
  [[nodiscard]] bool is_collective() const { return !locals_.empty(); }

  /// What the inputs and the weights leave open is as bind was told, and the rest follows from that.
  /// Collective if an input has a local dimension. Allocates nothing.
  const GlobalSizes& of(std::span<const RawView> inputs) {
    for (Local& local : locals_)
      local.sizes.gather(inputs[static_cast<std::size_t>(local.input)].sizes[local.position]);
    sizes_.assign(fixed_);
    for (int i = 0; i < graph_.inputs.size(); ++i) {
      const Shape& shape = graph_.inputs[i].shape;
      for (int p = 0; p < shape.size() && graph_.inputs[i].assigned == none; ++p) {
        if (graph_.dims[shape[p]].local_of == none)
          sizes_.set(graph_, shape[p], inputs[static_cast<std::size_t>(i)].sizes[p]);
      }
    }
    for (const Local& local : locals_) sizes_.set(graph_, local.sizes.shard(), local.sizes.global_size());
    sizes_.solve(graph_);
    for (const Id dim : given_) {
      if (sizes_.knows(graph_, dim) || !bounds_.knows(graph_, dim)) continue;
      sizes_.set(graph_, dim, bounds_.of(graph_, dim));
      sizes_.solve(graph_);
    }
    for (Id dim = 0; dim < graph_.dims.size(); ++dim) {
      if (sizes_.of(graph_, dim) <= bounds_.of(graph_, dim)) continue;
      fail("tgraph: ", graph_.dims[dim].name, " has the size ", sizes_.of(graph_, dim),
           ", but the program was bound for at most ", bounds_.of(graph_, dim), ".");
    }
    ranges_.reset(graph_, sizes_, topology_.fullest());
    for (const Local& local : locals_) local.sizes.check(ranges_);
    check_local_reshapes(graph_, ranges_, topology_);
    check_scans(graph_, ranges_);
    return sizes_;
  }

 private:
  struct Local {
    int input = 0;
    int position = 0;
    ShardSizes sizes;
  };

  const Graph& graph_;
  const Topology& topology_;
  GlobalSizes fixed_, bounds_, sizes_;
  Ranges ranges_;
  Table<Id> given_;
  std::vector<Local> locals_;
};

}  // namespace tgraph::detail
