// Annotations on DynValues, and the reading of what propagation makes of them.
#pragma once

#include <tgraph/builder/value.hpp>
#include <tgraph/shard/propagate.hpp>
#include <variant>

namespace tgraph {

/// The names of a mesh's axes.
using DynMesh = std::vector<std::string>;

/// A dimension stands for its `Shard`, and a Reduction for its `Partial`.
using DynPlacement = std::variant<Replicate, DynDim, Reduction>;

namespace detail {

template <class O>
DynValue dyn_annotate(const DynValue& x, const DynMesh& mesh, const std::vector<DynPlacement>& placements) {
  const DynCall call(O::name, x);
  const Ref ref = call.operand(x);
  if (mesh.empty() || std::ssize(mesh) > max_axes)
    call.refuse("a mesh has 1 to ", max_axes, " axes, not ", mesh.size(), ".");
  if (placements.size() != mesh.size())
    call.refuse("the mesh has ", mesh.size(), " axes, but there are ", placements.size(), " placements.");
  PortableDist dist;
  for (std::size_t axis = 0; axis < mesh.size(); ++axis) {
    Placement placement;
    if (const auto* dim = std::get_if<DynDim>(&placements[axis])) placement.shard = call.position(ref, *dim);
    if (const auto* partial = std::get_if<Reduction>(&placements[axis])) placement.partial = *partial;
    if (!suits_partial(ref.dtype(), placement.partial))
      call.refuse(call.type_of(ref), " cannot be a Partial ", name_of(placement.partial), ".");
    dist.mesh.axes.push_back(lasting(mesh[axis]));
    dist.placements.push_back(placement);
  }
  return call.result(annotate<O>(ref, dist_in(call.graph(), dist)));
}

}  // namespace detail

inline DynValue shard_tensor(const DynValue& x, const DynMesh& mesh,
                             const std::vector<DynPlacement>& placements) {
  return detail::dyn_annotate<detail::Annotate>(x, mesh, placements);
}

inline DynValue reshard(const DynValue& x, const DynMesh& mesh, const std::vector<DynPlacement>& placements) {
  return detail::dyn_annotate<detail::Reshard>(x, mesh, placements);
}

/// Where the values of a builder's graph lie, if every axis has several ranks. Axes are numbered in the order
/// in which the graph first names them. Every op so far counts, even one that no result needs.
class Propagated {
 public:
  /// `results` are not yet gathered, as a program's are.
  explicit Propagated(const DynValues& results) {
    if (results.empty()) detail::fail("tgraph::Propagated: it needs a result.");
    const detail::DynCall call("Propagated", results[0]);
    recorded_ = detail::DynAccess::context(results[0]);
    graph_ = call.graph();
    for (const DynValue& result : results) graph_.results.add(call.operand(result).id);
    detail::fold_annotations(graph_);
    size_ = graph_.size();
    detail::propagate(graph_);  // appends its reshards, so the recorded nodes keep their ids
  }

  /// The axes that cut `dim` of `x`, outermost first. `dim` may also be one that shares its leading factor
  /// with a dimension of `x`, through a split or a merge.
  [[nodiscard]] std::vector<int> axes_of(const DynValue& x, const DynDim& dim) const {
    return cutting({id_of(x)}, dim);
  }

  /// The same, after any reshard, of what all the ops that read `x` take.
  [[nodiscard]] std::vector<int> axes_as_read(const DynValue& x, const DynDim& dim) const {
    const Id id = id_of(x);
    std::vector<Id> taken;
    for (Id user = 0; user < size_; ++user) {
      for (int i = 0; i < graph_[user].in.size(); ++i) {
        if (recorded_->graph[user].in[i] == id) taken.push_back(graph_[user].in[i]);
      }
    }
    if (taken.empty()) taken.push_back(id);
    return cutting(taken, dim);
  }

  /// For each axis, how the ranks' shares make `x`.
  [[nodiscard]] std::vector<Reduction> partial_status(const DynValue& x) const {
    const auto& partial = graph_[id_of(x)].partial;
    return {partial, partial + graph_.axes.size()};
  }

 private:
  using Id = detail::Id;

  [[nodiscard]] Id id_of(const DynValue& x) const {
    const detail::Ref ref = detail::DynAccess::ref(x);
    if (ref.context != recorded_.get() || ref.id >= size_)
      detail::fail("tgraph::Propagated: the value comes from another Builder, or was made later.");
    return ref.id;
  }

  [[nodiscard]] std::vector<int> cutting(const std::vector<Id>& nodes, const DynDim& dim) const {
    const auto* named =
        std::ranges::find(graph_.dims, detail::DynAccess::spec(dim).key, &detail::DimRecord::key);
    std::vector<int> axes;
    for (int axis = 0; axis < graph_.axes.size() && named != graph_.dims.end(); ++axis) {
      const auto cuts = [&](Id node) {
        const int position = detail::dist_of(graph_.dims.begin(), graph_[node]).sharded[axis];
        if (position == detail::none) return false;
        const Id cut = graph_.named(graph_[node].shape[position]),
                 id = static_cast<Id>(named - graph_.dims.begin());
        // An alias has the same grain, but is another dimension if the value has both.
        const auto is_asked = [&](Id other) { return graph_.named(other) == id; };
        return std::ranges::any_of(graph_[node].shape, is_asked) ? cut == id
                                                                 : graph_.grain(cut) == graph_.grain(id);
      };
      if (std::ranges::all_of(nodes, cuts)) axes.push_back(axis);
    }
    return axes;
  }

  std::shared_ptr<const detail::Context> recorded_;
  detail::Graph graph_;
  int size_ = 0;
};

}  // namespace tgraph
