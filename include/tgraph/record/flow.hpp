// How dimensions flow through a compiled graph. Every query is constexpr, and works at run time too.
#pragma once

#include <tgraph/flow/description.hpp>
#include <tgraph/flow/trace.hpp>
#include <tgraph/record/compiled.hpp>

namespace tgraph {

template <class Graph>
class Flow;

/// `Flow<Compiled<model>>` or `Flow<Training<loss>>`. Nodes have the numbers that the graph's `text()`
/// prints.
template <auto Model, bool Trains>
class Flow<detail::Inspection<Model, Trains>> {
  static constexpr const auto& frozen = detail::DistributedModel<Model, Trains>::graph;

 public:
  /// The node of an input, counted among the model's Value arguments.
  static constexpr int input(int number) {
    for (int id = 0; id < frozen.nodes.size(); ++id) {
      if (detail::is_input(frozen.nodes[id]) && frozen.nodes[id].index() == number) return id;
    }
    detail::fail("tgraph::Flow: the model uses no input ", number, ".");
  }

  static constexpr int result(int number = 0) {
    if (number < 0 || number >= frozen.results.size())
      detail::fail("tgraph::Flow: the model has no result ", number, ".");
    return detail::undelivered(frozen.nodes.items, frozen.results[number]);
  }

  /// The first node that `label` gave this name.
  static constexpr int node(std::string_view label) {
    for (int id = 0; id < frozen.nodes.size(); ++id) {
      const int index = frozen.nodes[id].attrs.template as<detail::Labelled>().label;
      if (index != detail::none && frozen.labels[index] == label) return id;
    }
    detail::fail("tgraph::Flow: the model uses no value with the label '", label, "'.");
  }

  template <Dimension D>
  static constexpr NodeDim dim(int node) {
    for (int p = 0; p < record(node).shape.size(); ++p) {
      if (name({node, p}) == D::spec.name) return {node, p};
    }
    detail::fail("tgraph::Flow: node ", node, " has no dimension ", D::spec.name, ".");
  }

  static constexpr std::string_view name(NodeDim dim) {
    return frozen.dims[record(dim.node).shape[checked(dim).position]].name;
  }

  /// The dimensions of other nodes that `dim` comes from, in the order of the nodes.
  static constexpr std::vector<NodeDim> sources(NodeDim dim) {
    return traced([&](const detail::Tracer& tracer) {
      const detail::DimSet upstream = tracer.upstream(checked(dim));
      std::vector<NodeDim> found;
      for (int id = 0; id < frozen.nodes.size(); ++id) {
        for (const NodeDim source : upstream.at(id)) {
          if (source != dim) found.push_back(source);
        }
      }
      return found;
    });
  }

  /// The nodes on the way to `dim` that reduced what it comes from, slid along it or needed that whole.
  static constexpr std::vector<int> compute_trace(NodeDim dim) {
    return traced([&](const detail::Tracer& tracer) {
      return tracer.computing_on(tracer.downstream(tracer.upstream(checked(dim))), dim.node);
    });
  }

  static constexpr bool comes_from(NodeDim later, NodeDim earlier) {
    return traced(
        [&](const detail::Tracer& tracer) { return tracer.upstream(checked(later)).has(checked(earlier)); });
  }

  /// Whether anything on the way from `earlier` to the node `later` reduces it, slides along it or needs it
  /// whole.
  static constexpr bool computed_between(NodeDim earlier, int later) {
    record(later);
    return traced([&](const detail::Tracer& tracer) {
      return !tracer.computing_on(tracer.downstream(checked(earlier)), later).empty();
    });
  }

  /// The dimensions of `node` that come from `dim`, or that it comes from.
  static constexpr std::vector<NodeDim> corresponding(NodeDim dim, int node) {
    record(node);
    return traced([&](const detail::Tracer& tracer) {
      if (node < dim.node) return tracer.upstream(checked(dim)).at(node);
      return tracer.downstream(checked(dim)).at(node);
    });
  }

  /// Whether `dim` becomes two dimensions of `node`, as the sequence does in attention scores. A loop over
  /// `dim` would then see only the diagonal blocks.
  static constexpr bool reaches_twice(NodeDim dim, int node) {
    record(node);
    return traced(
        [&](const detail::Tracer& tracer) { return tracer.downstream(checked(dim)).at(node).size() > 1; });
  }

  /// The loop over `D` that makes `outputs` from the nodes that follow `after`. With a `chunk`, the nodes'
  /// sizes are worked out too, from the static ones and `sizes`.
  template <Dimension D>
  static constexpr ChunkRegion region(int after, std::initializer_list<int> outputs, Index chunk = 0,
                                      const Sizes& sizes = {}) {
    detail::Graph graph = frozen.thaw();
    detail::Table<detail::Id> ends;
    for (const int id : outputs) {
      if (record(id).scope != record(*outputs.begin()).scope || id <= after) {
        detail::fail("tgraph::Flow: a region's outputs must follow its start, and lie in one loop.");
      }
      ends.add(id);
    }
    if (ends.empty() || chunk < 0)
      detail::fail("tgraph::Flow: a region needs an output, and a chunk of at least 0.");
    const detail::Id dim = graph.dim(D::spec);
    return detail::RegionDescription(graph, after, ends, dim).with_sizes(chunk, sizes);
  }

 private:
  static constexpr const detail::NodeRecord& record(int node) {
    if (node < 0 || node >= frozen.nodes.size()) detail::fail("tgraph::Flow: there is no node ", node, ".");
    return frozen.nodes[node];
  }

  static constexpr NodeDim checked(NodeDim dim) {
    if (dim.position < 0 || dim.position >= record(dim.node).shape.size()) {
      detail::fail("tgraph::Flow: node ", dim.node, " has no dimension at position ", dim.position, ".");
    }
    return dim;
  }

  static constexpr auto traced(const auto& query) {
    const detail::Graph graph = frozen.thaw();
    return query(detail::Tracer(graph));
  }
};

}  // namespace tgraph
