// A graph in arrays of fixed size. What constant evaluation allocates cannot outlive it; this can.
#pragma once

#include <tgraph/core/entry.hpp>
#include <tgraph/record/record.hpp>

namespace tgraph::detail {

template <class T, int Room>
struct FrozenTable {
  T items[static_cast<unsigned>(std::max(Room, 1))]{};
  int count = 0;  // may exceed the room, and then there are no items

  [[nodiscard]] constexpr int size() const { return count; }
  constexpr const T& operator[](Id id) const { return items[id]; }

  template <class Source>
  constexpr void assign(const Source& source) {
    count = source.size();
    for (Id id = 0; id < count && count <= Room; ++id) items[id] = source[id];
  }
};

/// Calls `visit(a's table, b's table)` for each table but the nodes.
template <class A, class B, class Visit>
constexpr void zip_side_tables(A& a, B& b, const Visit& visit) {
  visit(a.dims, b.dims);
  visit(a.relations, b.relations);
  visit(a.scopes, b.scopes);
  visit(a.inputs, b.inputs);
  visit(a.parameters, b.parameters);
  visit(a.settings, b.settings);
  visit(a.axes, b.axes);
  visit(a.meshes, b.meshes);
  visit(a.dists, b.dists);
  visit(a.slides, b.slides);
  visit(a.labels, b.labels);
  visit(a.regions, b.regions);
  visit(a.attributes, b.attributes);
  visit(a.choice_sources, b.choice_sources);
  visit(a.results, b.results);
}

/// An operand that its node has no room for, without memory that cannot be frozen.
struct FurtherOperand {
  Id node = none, operand = none;
};

template <class T>
struct FrozenSpan {
  const T* items = nullptr;
  int count = 0;

  [[nodiscard]] constexpr int size() const { return count; }
  constexpr const T& operator[](Id id) const { return items[id]; }
};

template <class Nodes, template <class> class Of>
struct FrozenTables {
  Nodes nodes;
  Of<FurtherOperand> further;
  Of<DimRecord> dims;
  Of<Relation> relations;
  Of<Scope> scopes;
  Of<Argument> inputs;
  Of<Argument> parameters;
  Of<SettingRecord> settings;
  Of<std::string_view> axes;
  Of<MeshRecord> meshes;
  Of<Dist> dists;
  Of<Slides> slides;
  Of<std::string_view> labels;
  Of<ForcedRegion> regions;
  Of<int> attributes;
  Of<ChoiceSource> choice_sources;
  Of<Id> results;
  int label_count = none;

  [[nodiscard]] constexpr Graph thaw() const {
    Graph graph;
    const auto copy = [](auto& table, const auto& from) {
      table = {};
      for (Id id = 0; id < from.size(); ++id) table.add(from[id]);
    };
    copy(graph.nodes, nodes);
    for (int i = 0; i < further.size(); ++i) graph[further[i].node].in.push_back(further[i].operand);
    zip_side_tables(graph, *this, copy);
    graph.label_count = label_count;
    return graph;
  }
};

/// One type for graphs of all sizes, so that a model's file does not compile `thaw`.
using FrozenView = FrozenTables<FrozenSpan<NodeRecord>, FrozenSpan>;

TGRAPH_ENTRY Graph thawed(const FrozenView& view);
#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTNEXTLINE(misc-definitions-in-headers)
TGRAPH_ENTRY Graph thawed(const FrozenView& view) { return view.thaw(); }
#endif

template <int Room>
struct WithRoom {
  template <class T>
  using Of = FrozenTable<T, Room>;
};

template <int Nodes, int Others>
struct Frozen : FrozenTables<FrozenTable<NodeRecord, Nodes>, WithRoom<Others>::template Of> {
  using Frozen::FrozenTables::further, Frozen::FrozenTables::nodes;
  ShardingFault fault;
  int longest_other = 0;

  constexpr void freeze_nodes(const Graph& graph) {
    nodes.count = graph.size();
    Table<FurtherOperand> rest;
    for (Id id = 0; id < graph.size(); ++id) {
      const Operands& in = graph[id].in;
      for (int i = Operands::room; i < in.size(); ++i) rest.add({id, in[i]});
      if (id >= Nodes) continue;
      nodes.items[id] = graph[id];
      if (in.size() <= Operands::room) continue;
      Operands first;
      while (first.size() < Operands::room) first.push_back(in[first.size()]);
      nodes.items[id].in = first;
    }
    further.assign(rest);
  }

  template <class Source>
  constexpr explicit Frozen(const Source& source) : fault(source.fault) {
    this->label_count = source.label_count;
    if constexpr (requires { source.further; }) {
      nodes.assign(source.nodes);
      further.assign(source.further);
    } else {
      freeze_nodes(source);
    }
    longest_other = further.size();
    zip_side_tables(*this, source, [this](auto& table, const auto& from) {
      table.assign(from);
      longest_other = std::max(longest_other, from.size());
    });
  }

  [[nodiscard]] constexpr int operand_count(Id id) const {
    int count = nodes[id].in.size();
    for (int i = 0; i < further.size(); ++i) count += further[i].node == id ? 1 : 0;
    return count;
  }

  [[nodiscard]] constexpr Id operand(Id id, int number) const {
    if (number < Operands::room) return nodes[id].in[number];
    int first = 0;
    while (further[first].node != id) ++first;
    return further[first + number - Operands::room].operand;
  }

  [[nodiscard]] constexpr bool is_whole() const { return nodes.size() <= Nodes && longest_other <= Others; }

  [[nodiscard]] constexpr FrozenView view() const {
    FrozenView view{};
    const auto point = [](auto& span, const auto& table) { span = {table.items, table.count}; };
    point(view.nodes, nodes);
    point(view.further, further);
    zip_side_tables(view, *this, point);
    view.label_count = this->label_count;
    return view;
  }
};

/// At run time.
template <class Source>
Graph graph_of() {
  static constexpr FrozenView view = Source::graph.view();
  return thawed(view);
}

/// What `Maker::make()` returns, as a constant. Sizes are known only after the passes have run, so they run
/// once into ample room, and again only for a graph that outgrows it.
template <class Maker>
struct Freezer {
  static constexpr Frozen<1024, 128> ample{Maker::make()};
  using Exact = Frozen<ample.nodes.size(), ample.longest_other>;
  static constexpr Exact graph = [] {
    if constexpr (ample.is_whole()) {
      return Exact(ample);
    } else {
      return Exact(Maker::make());
    }
  }();
};

template <auto Model, bool Trains>
struct Recorder {
  static constexpr Graph make() { return build_graph<Model>(Trains); }
};

/// A model's graph with its annotations, which is what bind starts from.
template <auto Model, bool Trains>
struct FrozenModel {
  static constexpr bool trains = Trains;
  static constexpr const auto& graph = Freezer<Recorder<Model, Trains>>::graph;

  static_assert(
      check_sharding<graph.fault.kind, Name<graph.fault.op.size() + 1>(graph.fault.op), graph.fault.line>());

  static constexpr ForcedRegion refused = [] {
    for (Id id = 0; id < graph.regions.size(); ++id) {
      if (graph.regions[id].obstacle != Obstacle::none) return graph.regions[id];
    }
    return ForcedRegion{};
  }();
  static constexpr std::string_view refused_dim = refused.dim == none ? "" : graph.dims[refused.dim].name;
  static_assert(check_region<refused.obstacle, Name<refused_dim.size() + 1>(refused_dim),
                             Name<refused.op.size() + 1>(refused.op), refused.line>());
};

/// The same graph on a mesh whose axes all have several ranks, with the settings' defaults.
template <auto Model, bool Trains>
struct Distributor {
  static constexpr Graph make() { return distributed(FrozenModel<Model, Trains>::graph.thaw()); }
};

template <auto Model, bool Trains>
using DistributedModel = Freezer<Distributor<Model, Trains>>;

}  // namespace tgraph::detail
