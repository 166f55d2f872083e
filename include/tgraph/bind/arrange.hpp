// Gives a recorded graph the axes that a launch names and the model lacks: a pipeline's, the sequence's, and
// those that a search has chosen.
#pragma once

#include <tgraph/bind/variation.hpp>
#include <tgraph/pipeline/balance.hpp>
#include <tgraph/pipeline/stages.hpp>
#include <tgraph/run/input_sizes.hpp>
#include <tgraph/search/annotations.hpp>
#include <tgraph/search/placement.hpp>

namespace tgraph::detail {

/// The static sizes, and those of the mesh axes.
inline GlobalSizes sizes_of_launch(const Graph& graph, const Topology& topology) {
  GlobalSizes sizes;
  sizes.reset(graph);
  set_mesh_sizes(sizes, graph, topology);
  return sizes;
}

inline bool has_axis(const Graph& graph, std::string_view name) {
  return std::ranges::count(graph.axes, name) > 0;
}

/// Whether the mesh names an axis that the model does not have.
inline bool asks_for(const MeshShape& mesh, const Graph& graph, std::string_view name) {
  return mesh.axes().contains(std::string(name)) && !has_axis(graph, name);
}

/// For as many ranks as the mesh has.
inline Topology topology_alone(const Graph& graph, const MeshShape& mesh) {
  Index ranks = 1;
  for (int k = 0; !graph.meshes.empty() && k < graph.meshes[0].axes.size(); ++k) {
    const auto size = mesh.axes().find(std::string(graph.axes[graph.meshes[0].axes[k]]));
    if (size != mesh.axes().end()) ranks *= size->second;
  }
  return {graph, mesh, static_cast<int>(ranks)};
}

class Arrangement {
 public:
  /// The options' mesh has an axis to add. With no `weights`, it settles their stages too.
  Arrangement(Graph recorded, const Options& options, const WeightStore* weights = nullptr)
      : variation_(std::move(recorded)), graph_(variation_.graph()), options_(options) {
    if (graph_.meshes.size() > 1)
      fail(
          "tgraph::bind: the model has sub-meshes or several meshes, so its mesh can have no axes but its "
          "own.");
    if (const auto& choice = MeshAccess::choice(options.mesh)) {
      for (const AddedAxis& axis : choice->axes) add_axis(axis.name);
    }
    const int context = asks_for(options.mesh, graph_, context_axis) ? add_axis(context_axis) : none;
    const int stages = asks_for(options.mesh, graph_, pipeline_axis) ? add_axis(pipeline_axis) : none;
    const Topology topology = topology_alone(graph_, options.mesh);
    mesh_ = topology.fullest();
    idle_ = topology.idle_axes();
    sizes_ = sizes_of_launch(graph_, topology);
    if (weights != nullptr) weights->tell_sizes(graph_, sizes_);
    sizes_.set(graph_, options.sizes);
    sizes_.solve(graph_);
    context_ = context != none && mesh_.size[context] > 1 ? context : none;
    if (stages == none || mesh_.size[stages] == 1) return;
    cut_layers(stages, weights);
    add_meshes_of_stages(graph_);
  }

  /// Whether the options' mesh has any axis to add. Throws if it is not one that can be bound.
  static bool is_needed(const Graph& graph, const Options& options) {
    const MeshShape& mesh = options.mesh;
    if (mesh.is_auto() && !has_axis(graph, "auto"))
      fail(
          "tgraph: the mesh is auto, which only plan_for can choose. Set options.mesh = "
          "tgraph::plan_for<model>(..., options).mesh first.");
    const bool has_stages = asks_for(mesh, graph, pipeline_axis);
    if (!has_stages && (!mesh.stages().empty() || MeshAccess::micro_batches(mesh) > 0))
      fail("tgraph: the mesh has stages or micro-batches, but no pp axis that cuts the model's layers.");
    return std::ranges::any_of(mesh.axes(), [&](const auto& axis) {
      return adds_axis(mesh, axis.first) && !has_axis(graph, axis.first);
    });
  }

  [[nodiscard]] const Graph& forward() const { return graph_; }

  /// Calls `use(search)` with the ways to place an axis, beside those that are placed so far.
  auto search(const AddedAxis& added, bool has_parameters, const auto& use, Id sequence = none) const {
    const Table<PerAxis> splits = splits_so_far();
    const Workload work(graph_, sizes_, mesh_, options_.machines);
    Marks trained;
    const Marks frozen = variation_.trains() ? frozen_by(graph_, options_) : Marks();
    for (int i = 0; i < graph_.parameters.size() && variation_.trains(); ++i)
      trained.add(static_cast<char>(graph_.parameters[i].assigned == none && (frozen.empty() || !frozen[i])));
    return use(PlacementSearch(graph_, work, splits, mesh_,
                               {number_of_axis(added.name), added.price,
                                has_parameters ? &added.parameters : nullptr, sequence, trained}));
  }

  /// Notes `picks` in the axis, and the parameters' cuts that follow from them.
  void adopt(AddedAxis& added, std::vector<Pick> picks) const {
    added.parameters.clear();
    double surplus = 0;  // of the elements that are cut over the others
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!is_parameter(graph_[id])) continue;
      const int position =
          rule_of(graph_, id).position_of(picks[static_cast<std::size_t>(id)].factor, the_result);
      if (position != none)
        added.parameters[path_text(graph_.parameters[graph_[id].index()].path)] = position;
      double count = position == none ? -1 : 1;
      for (const Id dim : graph_[id].shape) count *= static_cast<double>(sizes_.of(graph_, dim));
      surplus += count;
    }
    added.cuts_most_weights = surplus > 0;
    added.picks = std::move(picks);
    added.fingerprint = fingerprint_of(graph_);
  }

  void place_parameters(const AddedAxis& added) {
    for (Argument& parameter : graph_.parameters) {
      const auto found = added.parameters.find(path_text(parameter.path));
      if (found == added.parameters.end()) continue;
      if (found->second >= parameter.shape.size())
        fail("tgraph::bind: the mesh was chosen for a model whose ", found->first, " has other dimensions.");
      cut_parameter(graph_, parameter, number_of_axis(added.name), found->second);
    }
  }

  /// Another function than the one that was searched gets the best picks for these parameters.
  void place(const AddedAxis& added, Id sequence = none) {
    const std::vector<Pick> picks =
        added.fingerprint == fingerprint_of(graph_)
            ? added.picks
            : search(added, true, [](const PlacementSearch& ways) { return ways.best(); }, sequence);
    const Table<PerAxis> splits = splits_so_far();
    place_parameters(added);
    Annotating(graph_, number_of_axis(added.name), splits, picks).run();
  }

  /// All the axes, or with `only_parameters` just what the weights need to know of them.
  void place_all(bool only_parameters) {
    if (const auto& choice = MeshAccess::choice(options_.mesh)) {
      for (const AddedAxis& axis : choice->axes) only_parameters ? place_parameters(axis) : place(axis);
    }
    if (context_ != none && !only_parameters) place({context_axis}, sequence());
  }

  Graph finish() && { return std::move(variation_).finish(); }

 private:
  [[nodiscard]] int number_of_axis(std::string_view name) const {
    return Topology::axis_named(graph_, std::string(name));
  }

  /// The ranks along later axes lie nearer together. A pipeline sends least, and so goes first. The model's
  /// own last axis is the likeliest to send most.
  int add_axis(std::string_view name) {
    if (has_axis(graph_, name))
      fail("tgraph::bind: the mesh was chosen for a model that has no axis ", name, " of its own.");
    if (graph_.axes.size() == max_axes)
      fail("tgraph::bind: with ", name, ", the mesh would have more than ", max_axes, " axes.");
    if (graph_.meshes.empty()) graph_.meshes.add({});
    auto& order = graph_.meshes[0].axes;
    const bool has_inner = own_axes_ > 1;
    order.insert(name == pipeline_axis ? 0 : order.size() - (has_inner ? 1 : 0), graph_.axes.size());
    return graph_.axes.add(name);
  }

  [[nodiscard]] Table<PerAxis> splits_so_far() const {
    Graph graph = graph_;
    apply_settings(graph, options_.settings);
    settle_annotations(graph, idle_);
    return Propagation(graph).choose();
  }

  /// That of attention's queries, or else the first that has a second name, as keys have.
  [[nodiscard]] Id sequence() const {
    Id aliased = none;
    for (const NodeRecord& node : graph_.nodes) {
      if (node.op->is_composite) {
        const Shape& queries = graph_[node.in[0]].shape;
        return graph_.grain(queries[queries.size() - 2]);
      }
      for (const Id dim : node.shape)
        aliased = aliased == none && graph_.dims[dim].extent != dim ? graph_.grain(dim) : aliased;
    }
    if (aliased == none)
      fail(
          "tgraph::bind: cp shards the sequence that attention runs over, and the model has no attention "
          "that it can split.");
    return aliased;
  }

  void cut_layers(int axis, const WeightStore* weights) {
    if (options_.accelerator || options_.check_nan)
      fail("tgraph::bind: pp does not work with ", options_.check_nan ? "check_nan" : "an accelerator", ".");
    const Workload work(graph_, sizes_, mesh_, options_.machines);
    PipelineRecord& pipeline = graph_.pipeline;
    pipeline = {.axis = axis,
                .dim = layers_of(graph_, work),
                .micro_batches = MeshAccess::micro_batches(options_.mesh)};
    if (pipeline.dim == none) fail("tgraph::bind: pp cuts a repeat into stages, and the model has none.");
    sizes_.require(graph_, pipeline.dim);
    const Index stages = mesh_.size[axis], count = sizes_.of(graph_, pipeline.dim);
    if (count < stages)
      fail("tgraph::bind: pp is ", stages, ", but ", graph_.dims[pipeline.dim].name, " has only ", count,
           " to share out.");
    const bool is_settled = weights != nullptr && std::ssize(weights->makeup.stages) == stages;
    if (!is_settled) find_residences(graph_);
    for (int i = 0; is_settled && i < graph_.parameters.size(); ++i) {
      Argument& parameter = graph_.parameters[i];
      parameter.residence = weights->makeup.residences[i];
      if (parameter.residence == Residence::layers && parameter.shape[0] != pipeline.dim)
        fail("tgraph::bind: pp cuts this model along ", graph_.dims[pipeline.dim].name,
             ", but the stages share out ", path_text(parameter.path), " along ",
             graph_.dims[parameter.shape[0]].name, ". Make those weights with no pp.");
    }
    const std::vector<Index>& given =
        is_settled && options_.mesh.stages().empty() ? weights->makeup.stages : options_.mesh.stages();
    if (given.empty()) return void(pipeline.layers = balanced_layers(graph_, work, static_cast<int>(stages)));
    const auto is_wrong = [count](Index layers) { return layers < 1 || layers > count; };
    if (std::ssize(given) != stages || std::ranges::any_of(given, is_wrong) ||
        std::reduce(given.begin(), given.end()) != count)
      fail("tgraph::bind: with_stages needs ", stages, " numbers from 1 that add up to the ", count, " of ",
           graph_.dims[pipeline.dim].name, ".");
    for (const Index layers : given) pipeline.layers.add(layers);
  }

  Variation variation_;
  Graph& graph_;
  const Options& options_;
  int own_axes_ = graph_.axes.size();
  MeshPosition mesh_;
  unsigned idle_ = 0;
  GlobalSizes sizes_;
  int context_ = none;
};

/// A recorded graph for the options' mesh. They get the ZeRO stage that a search has chosen.
inline Graph arranged(Graph graph, Options& options, const WeightStore* weights = nullptr,
                      bool only_parameters = false) {
  check_machines(options.machines);
  if (const auto& choice = MeshAccess::choice(options.mesh); choice && choice->zero > 0) {
    options.zero = std::max(options.zero, choice->zero);
    if (options.zero_axis.empty()) options.zero_axis = choice->zero_axis;
  }
  if (!Arrangement::is_needed(graph, options)) return graph;
  Arrangement arrangement(std::move(graph), options, weights);
  arrangement.place_all(only_parameters);
  return std::move(arrangement).finish();
}

}  // namespace tgraph::detail
