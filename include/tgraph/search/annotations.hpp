// Writes the picks of an axis into a forward graph, as the fewest annotations from which propagation comes to
// the same splits. Whatever the picks are, the values stay the same.
#pragma once

#include <tgraph/graph/print.hpp>
#include <tgraph/ops/unfold.hpp>
#include <tgraph/shard/mesh_choice.hpp>
#include <tgraph/shard/propagate.hpp>

namespace tgraph::detail {

/// Tells a graph from others, whatever its sizes.
inline std::uint64_t fingerprint_of(const Graph& graph) {
  std::uint64_t key = 1;
  for (const NodeRecord& node : graph.nodes) {
    key = random_bits(key, node.op->key);
    for (const Id dim : node.shape) key = random_bits(key, graph.dims[dim].key);
    for (const Id operand : node.in) key = random_bits(key, static_cast<std::uint64_t>(operand));
  }
  return key;
}

/// With `none`, it stays as it is.
inline void cut_parameter(Graph& graph, Argument& parameter, int axis, int position) {
  if (position == none) return;
  Dist dist = parameter.dist == none ? Dist{0} : graph.dists[parameter.dist];
  dist.sharded[axis] = position;
  parameter.dist = graph.dists.add(dist);
}

class Annotating {
 public:
  /// `splits` are those of the other axes. The parameters have their cuts already.
  Annotating(Graph& graph, int axis, const Table<PerAxis>& splits, std::span<const Pick> picks)
      : graph_(graph),
        axis_(axis),
        splits_(splits),
        picks_(picks),
        rules_(rules_of(graph)),
        offers_(graph.size()) {}

  void run() && {
    for (Id id = 0; id < offers_.size(); ++id) {
      const int own = position(id, the_result);
      const bool is_stated = is_annotation(graph_[id]) && graph_[id].attrs.as<Placing>().to != none;
      if (is_stated && own != none) graph_.dists[graph_[id].attrs.as<Placing>().to].sharded[axis_] = own;
      const bool is_firm = place_operands(id, is_stated) || is_stated || is_parameter(graph_[id]);
      offers_[id] = {id, is_firm ? own : none};
      if (const int offered = pick(id).offered; offered != own || pick(id).settles)
        offers_[id] = {annotated(id, dist_at(id, the_result, offered)), offered};
    }
    tidy(graph_);
  }

 private:
  /// The node that users read for a value, and where propagation is sure to find that cut.
  struct Offer {
    Id node = none;
    int position = none;
  };
  struct Annotation {
    Id of = none;
    Dist dist;
    Id node = none;
  };

  [[nodiscard]] Pick pick(Id id) const { return picks_[static_cast<std::size_t>(id)]; }
  [[nodiscard]] int position(Id id, int tensor) const {
    return rules_[id].position_of(pick(id).factor, tensor);
  }

  /// Of one of a node's tensors, with the axis at `cut`.
  [[nodiscard]] Dist dist_at(Id id, int tensor, int cut) const {
    Dist dist{0};
    for (int axis = 0; axis < graph_.axes.size(); ++axis)
      dist.sharded[axis] = rules_[id].position_of(splits_[id][axis], tensor);
    dist.sharded[axis_] = cut;
    return dist;
  }

  Id annotated(Id value, const Dist& dist) {
    // A pooling's gradient looks at the windows and the padding behind its operand.
    if (graph_[value].at.slides != none && (is_view(graph_[value]) || is_op<Surround>(graph_[value])))
      return value;
    for (const Annotation& known : made_) {
      if (known.of == value && known.dist == dist) return known.node;
    }
    const Id node = append_after<Reshard>(graph_, value, Placing{.to = graph_.dists.add(dist)});
    return made_[made_.add({value, dist, node})].node;
  }

  /// Returns whether an operand now makes propagation split the node.
  bool place_operands(Id id, bool is_stated) {
    const NodeRecord node = graph_[id];
    if (is_result(node) || stores_carry(node) || ends_carry(node)) return true;
    bool is_led = false;
    for (int i = 0; i < node.in.size(); ++i)
      is_led = is_led || (position(id, i) != none && offers_[node.in[i]].position == position(id, i));
    for (int i = 0; i < node.in.size(); ++i) {
      const auto [source, has] = offers_[node.in[i]];
      const int wanted = position(id, i);
      const bool is_as_wanted = is_stated || has == wanted || (has == none && is_led);
      const Id operand = is_as_wanted ? source : annotated(source, dist_at(id, i, wanted));
      graph_[id].in[i] = operand;
      is_led = is_led || wanted != none;
    }
    return is_led;
  }

  Graph& graph_;
  int axis_;
  const Table<PerAxis>& splits_;
  std::span<const Pick> picks_;
  Table<Rule> rules_;
  Table<Offer> offers_;
  Table<Annotation> made_;
};

/// What a model would have to say to be placed so, a line for each. The first `written` Dists are its own.
inline std::string annotations_text(const Graph& graph, int written, int own_axes) {
  const auto is_added = [&](int dist) {
    return dist >= written || (dist != none && std::any_of(graph.dists[dist].sharded.of + own_axes,
                                                           graph.dists[dist].sharded.of + max_axes,
                                                           [](int position) { return position != none; }));
  };
  const auto call = [&](const char* name, const Shape& shape, int dist) {
    std::string out = text(name, "<Grid");
    for (const int axis : graph.meshes[0].axes) {
      const int position = graph.dists[dist].sharded[axis];
      if (axis != graph.pipeline.axis)
        out += position == none ? ", Replicate" : text(", Shard<", graph.dims[shape[position]].name, ">");
    }
    return out + ">";
  };
  std::string out;
  for (const Argument& parameter : graph.parameters) {
    if (is_added(parameter.dist))
      out += text("  ", call("shard_tensor", parameter.shape, parameter.dist), " on ",
                  path_text(parameter.path), "\n");
  }
  for (const NodeRecord& node : graph.nodes) {
    if (!is_annotation(node) || !is_added(node.attrs.as<Placing>().to)) continue;
    const NodeRecord& owner = graph[owner_of(graph, node.in[0])];
    out += text("  ", call("reshard", node.shape, node.attrs.as<Placing>().to), " on ",
                is_parameter(owner) ? path_text(graph.parameters[owner.index()].path)
                : is_input(owner)   ? text("input ", owner.index())
                                    : text("the ", owner.op->name,
                                         owner.site.line == 0 ? text(" of ", shape_text(graph, owner.shape))
                                                                : text(" at ", site_text(owner.site))),
                "\n");
  }
  return out;
}

}  // namespace tgraph::detail
