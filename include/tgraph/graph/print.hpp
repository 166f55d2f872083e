// A graph as text: a line for each node, with loops indented.
#pragma once

#include <tgraph/graph/early.hpp>
#include <tgraph/graph/results.hpp>

namespace tgraph::detail {

inline std::string path_text(const Path& path) {
  std::string out;
  for (const std::string_view part : path) out += text(out.empty() ? "" : ".", part);
  return out;
}

/// `batch`, `batch/dp` for a shard, or `batch/chunk` inside a chunk loop.
inline std::string dim_text(const Graph& graph, Id id) {
  const DimRecord& dim = graph.dims[id];
  if (dim.parent == none) return std::string(dim.name);
  return text(dim_text(graph, dim.parent), "/", dim.cut.axis == none ? "chunk" : graph.axes[dim.cut.axis],
              dim.serves == none ? "" : "+halo");
}

inline std::string shape_text(const Graph& graph, const Shape& shape) {
  std::string out;
  for (const Id dim : shape) out += text(out.empty() ? "" : ", ", dim_text(graph, dim));
  return text("[", out, "]");
}

/// Without its folders.
constexpr std::string_view file_of(const Site& site) {
  const std::string_view path = site.file;
  return path.substr(path.find_last_of("/\\") + 1);
}

/// `model.hpp:37`, or nothing.
inline std::string site_text(const Site& site) {
  return site.line == 0 ? "" : text(file_of(site), ":", site.line);
}

/// `node 41 (exp, model.hpp:37)`
inline std::string node_text(const Graph& graph, Id id) {
  const std::string site = site_text(graph[id].site);
  return text("node ", id, " (", graph[maker_of(graph, id)].op->name, site.empty() ? "" : ", ", site, ")");
}

/// `(dp, tp=1)`, where a fixed axis shows its coordinate.
inline std::string mesh_text(const Graph& graph, int mesh) {
  std::string out;
  for (const int axis : graph.meshes[mesh].axes) {
    const int fixed = graph.meshes[mesh].fixed[axis];
    out += text(out.empty() ? "" : ", ", graph.axes[axis], fixed == none ? "" : text("=", fixed));
  }
  return text("(", out, ")");
}

/// `(dp, tp) as (batch, partial sum)`
inline std::string dist_text(const Graph& graph, const Shape& shape, const Dist& dist) {
  std::string out;
  for (const int axis : graph.meshes[dist.mesh].axes) {
    out += out.empty() ? "" : ", ";
    if (dist.sharded[axis] != none) {
      out += graph.dims[shape[dist.sharded[axis]]].name;
    } else {
      out +=
          dist.partial[axis] == Reduction::none ? "replicate" : text("partial ", name_of(dist.partial[axis]));
    }
  }
  return text(mesh_text(graph, dist.mesh), " as (", out, ")");
}

inline std::string attribute_text(const Graph& graph, const NodeRecord& node) {
  if (is_input(node) || is_result(node)) return text(" ", node.index());
  if (writes_weights(node) && optimizes(node)) return text(" group ", node.attrs.as<InGroup>().group);
  if (node.op->does.lies == Lies::in_weights || is_gradient(node) || updates_early(node))
    return text(" ", path_text(graph.parameters[node.index()].path));
  if (const int axis = node.attrs.as<Movement>().axis; axis != none) return text(" over ", graph.axes[axis]);
  if (const int to = node.attrs.as<Placing>().to; to != none)
    return text(" ", dist_text(graph, node.shape, graph.dists[to]));
  if (const int label = node.attrs.as<Labelled>().label; label != none) return text(" ", graph.labels[label]);
  if (node.attrs.are<Literal>()) {
    const auto [value, integer, setting, dim, axis] = node.attrs.as<Literal>();
    if (axis != none) return text(" size of ", graph.axes[axis]);
    if (dim != none) return text(" size of ", graph.dims[dim].name);
    if (setting != none && !graph.settings[setting].name.empty())
      return text(" ", graph.settings[setting].name);
    return integer != 0 ? text(" ", integer) : text(" ", value);
  }
  if (node.at.start.after != none) return text(" after ", graph.dims[node.at.start.after].name);
  return node.at.start.constant == 0 ? "" : text(" from ", node.at.start.constant);
}

/// `for seq, in chunks of 128`
inline std::string scope_text(const Graph& graph, Id scope) {
  const Scope& loop = graph.scopes[scope];
  return text("for ", dim_text(graph, loop.dim), loop.reverse ? ", reversed" : "",
              loop.chunk == 0 ? "" : text(", in ", loop.tiles ? "tiles" : "chunks", " of ", loop.chunk));
}

/// `f32[batch/dp, hidden] partial over tp`
inline std::string result_text(const Graph& graph, const NodeRecord& node) {
  std::string out = text(is_call(node) ? "for each " : name_of(node.dtype), shape_text(graph, node.shape));
  for (int axis = 0; axis < graph.axes.size(); ++axis) {
    if (node.partial[axis] != Reduction::none) out += text(" partial over ", graph.axes[axis]);
  }
  if (node.mesh > 0) out += text(" on ", mesh_text(graph, node.mesh));
  return out + (node.repeats && !is_view(node) ? " again" : "");
}

inline std::string to_text(const Graph& graph) {
  std::string out;
  std::string indent;
  Id scope = top_scope;
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    for (; !graph.encloses(scope, node.scope); scope = graph.scopes[scope].parent) {
      indent.resize(indent.size() - 2);
    }
    for (; scope != node.scope; indent += "  ") {
      scope = graph.child_toward(scope, node.scope);
      out += text(indent, scope_text(graph, scope), ":\n");
    }
    out += text(indent, "%", id, " = ", node.op->name);
    for (const Id operand : node.in) out += text(" %", operand);
    out += text(attribute_text(graph, node), " : ", result_text(graph, node), "\n");
  }
  out += "return";
  for (const Id result : graph.results) out += text(" %", result);
  return out + '\n';
}

}  // namespace tgraph::detail
