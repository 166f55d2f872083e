// The sizes of one run, from those of its inputs.
#pragma once

#include <tgraph/runtime/exchange.hpp>

namespace tgraph::detail {

/// Every rank's two pieces in a `dist_reshape` must have equal numbers of elements.
inline void check_local_reshapes(const Graph& graph, const Ranges& ranges, const Topology& topology) {
  for (Id id = 0; id < graph.size(); ++id) {
    for (int rank = 0; graph[id].op->role == Role::reshape && rank < topology.ranks(); ++rank) {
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

class InputSizes {
 public:
  /// `fixed` has the sizes that no run can change. `given` are those of the options.
  InputSizes(const Graph& graph, GlobalSizes fixed, GlobalSizes bounds, const Sizes& given,
             const Topology& topology, Communicator* ranks)
      : graph_(graph),
        topology_(topology),
        ranks_(ranks),
        fixed_(std::move(fixed)),
        bounds_(std::move(bounds)) {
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
        if (dim.local_of != none) locals_.add({input, p, dim.local_of, dim.mesh});
      }
    }
    reported_.assign(locals_.size() * topology.ranks(), 0);
  }

  /// What the inputs and the weights leave open is as bind was told, and the rest follows from that.
  /// Collective if an input has a local dimension. Allocates nothing.
  const GlobalSizes& of(std::span<const RawView> inputs) {
    gather_local_sizes(inputs);
    sizes_.assign(fixed_);
    for (int i = 0; i < graph_.inputs.size(); ++i) {
      const Shape& shape = graph_.inputs[i].shape;
      for (int p = 0; p < shape.size(); ++p) {
        if (graph_.dims[shape[p]].local_of == none)
          sizes_.set(graph_, shape[p], inputs[static_cast<std::size_t>(i)].sizes[p]);
      }
    }
    for (int local = 0; local < locals_.size(); ++local)
      sizes_.set(graph_, locals_[local].shard, global_size(local));
    sizes_.solve(graph_);
    for (const Id dim : given_) {
      if (sizes_.of(graph_, dim) != 0 || bounds_.of(graph_, dim) == 0) continue;
      sizes_.set(graph_, dim, bounds_.of(graph_, dim));
      sizes_.solve(graph_);
    }
    for (Id dim = 0; dim < graph_.dims.size(); ++dim) {
      if (sizes_.of(graph_, dim) <= bounds_.of(graph_, dim)) continue;
      fail("tgraph: ", graph_.dims[dim].name, " has the size ", sizes_.of(graph_, dim),
           ", but the program was bound for at most ", bounds_.of(graph_, dim), ".");
    }
    ranges_.reset(graph_, sizes_, topology_.fullest());
    check_local_sizes();
    check_local_reshapes(graph_, ranges_, topology_);
    return sizes_;
  }

 private:
  struct Local {
    int input = 0;
    int position = 0;
    Id shard = none;
    int mesh = 0;
  };

  Index& reported(int local, int rank) { return reported_[local * topology_.ranks() + rank]; }

  // No rank can tell the global size from its own, and all must refuse a wrong one alike.
  void gather_local_sizes(std::span<const RawView> inputs) {
    if (locals_.empty()) return;
    std::ranges::fill(reported_, 0);
    for (int local = 0; local < locals_.size(); ++local) {
      reported(local, ranks_ == nullptr ? 0 : ranks_->rank()) =
          inputs[static_cast<std::size_t>(locals_[local].input)].sizes[locals_[local].position];
    }
    if (ranks_ != nullptr)
      ranks_->all_reduce({1, ranks_->size()}, reported_.begin(), reported_.size(), DType::i64,
                         Reduction::sum);
  }

  [[nodiscard]] bool takes_part(int local, int rank) const {
    return topology_.holds(locals_[local].mesh, rank);
  }

  /// The sum over one rank for each shard.
  Index global_size(int local) {
    const MeshRecord& mesh = graph_.meshes[locals_[local].mesh];
    Index total = 0;
    for (int rank = 0; rank < topology_.ranks(); ++rank) {
      MeshPosition rest = topology_.position(rank);
      for (Id dim = locals_[local].shard; graph_.dims[dim].parent != none; dim = graph_.dims[dim].parent) {
        rest.coordinate[graph_.dims[dim].cut.axis] = 0;
      }
      const auto is_first = [&](int axis) { return !mesh.spans(axis) || rest.coordinate[axis] == 0; };
      if (takes_part(local, rank) && std::ranges::all_of(mesh.axes, is_first)) total += reported(local, rank);
    }
    return total;
  }

  void check_local_sizes() {
    for (int local = 0; local < locals_.size(); ++local) {
      for (int rank = 0; rank < topology_.ranks(); ++rank) {
        const Range shard = ranges_.at(graph_, locals_[local].shard, topology_.position(rank));
        if (!takes_part(local, rank) || shard.size == reported(local, rank)) continue;
        fail("tgraph: rank ", rank, " has ", reported(local, rank), " of the ", shard.global, " indices of ",
             graph_.dims[locals_[local].shard].name, ", but its shard has ", shard.size, ".");
      }
    }
  }

  const Graph& graph_;
  const Topology& topology_;
  Communicator* ranks_;
  GlobalSizes fixed_, bounds_, sizes_;
  Ranges ranges_;
  Table<Id> given_;
  Table<Local> locals_;
  Table<Index> reported_;
};

}  // namespace tgraph::detail
