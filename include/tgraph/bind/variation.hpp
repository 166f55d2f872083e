// The parameters that a launch gives a model: it lacks those that `if_set` leaves out, and may have adapters.
// Options decide that for new weights, and from then on the weights do.
#pragma once

#include <set>
#include <tgraph/bind/lora.hpp>
#include <tgraph/bind/quantize.hpp>
#include <tgraph/lower/fold.hpp>
#include <tgraph/tensor/options.hpp>
#include <tgraph/tensor/weights.hpp>

namespace tgraph::detail {

inline bool is_switch(const NodeRecord& node) {
  return is_op<Choice>(node) && node.attrs.as<Mode>().is_switch;
}

/// Takes a recorded graph back to before its training step, changes it, and derives the step anew.
class Variation {
 public:
  explicit Variation(Graph graph) : context_{std::move(graph)}, graph_(context_.graph) {
    for (NodeRecord& node : graph_.nodes) {
      if (!is_op<Update>(node)) continue;
      node.op = &op_info<Own>;  // no longer a root, and so dead
      trains_ = true;
    }
    if (!trains_) return;
    graph_.results.drop_last();
    tidy(graph_);
    for (Id scope = 0; scope < graph_.scopes.size(); ++scope) {
      if (std::ranges::count(graph_.nodes, scope, &NodeRecord::scope) == 0)
        graph_.scopes[scope].forward = none;
    }
  }

  /// Makes each switch's choice, and returns the settings that it went by.
  SettingValues settle(const SettingValues& given) {
    SettingValues taken;
    fold_by(graph_, [&](const NodeRecord& node) {
      if (!is_switch(node)) return none;
      const SettingRecord& setting = graph_.settings[node.attrs.as<Mode>().setting];
      const auto found = given.find(setting.name);
      const double value = found == given.end() ? setting.value : found->second;
      taken.emplace(setting.name, value);
      return node.in[value != 0 ? 1 : 0];
    });
    return taken;
  }

  /// By name.
  [[nodiscard]] std::set<std::string> read_parameters() const {
    std::set<std::string> names;
    for (const NodeRecord& node : graph_.nodes) {
      if (is_parameter(node)) names.insert(path_text(graph_.parameters[node.index()].path));
    }
    return names;
  }

  /// Adapts the linear layers among the parameters that each pattern names. With no pattern, all.
  void adapt(const Names& patterns, double scale) {
    LinearLayers layers(context_);
    const Names all = names();
    std::set<int> targets;
    for (const std::string& pattern : patterns.empty() ? Names{"*"} : patterns) {
      const std::vector<bool> chosen = chosen_by({pattern}, all);
      std::string cause;
      bool has_target = false;
      for (int i = 0; i < std::ssize(all); ++i) {
        if (!chosen[static_cast<std::size_t>(i)]) continue;
        const std::string obstacle = layers.obstacle(i);
        if (obstacle.empty()) targets.insert(i);
        if (!obstacle.empty() && cause.empty())
          cause = text(all[static_cast<std::size_t>(i)], " is none, since ", obstacle);
        has_target = has_target || obstacle.empty();
      }
      if (!has_target) fail("tgraph: LoRA needs a linear layer's matrix, and ", cause, ".");
    }
    for (const int target : targets) layers.adapt(target, scale);
    tidy(graph_);
  }

  void quantize(const Options& options) {
    if (options.accelerator)
      fail("tgraph: Options::weights is ", name_of(options.weights), ", which only the CPU runs.");
    choose_quantized(graph_, options);
  }

  /// Where there are weights, they tell it.
  void fix_rank(Index rank) { graph_.dims[graph_.dim(LoraRank::spec)].fixed = rank; }

  /// Without its training step.
  [[nodiscard]] Graph& graph() { return graph_; }
  [[nodiscard]] bool trains() const { return trains_; }

  [[nodiscard]] Names names() const { return parameter_names(graph_); }

  /// The graph with these parameters, in this order.
  Graph finish(const Names& kept) && {
    const Names all = names();
    Table<int> numbers(graph_.parameters.size(), none);
    Table<Argument> parameters;
    for (const std::string& name : kept) {
      if (std::ranges::count(all, name) > 1)
        fail("tgraph: LoRA would add ", name, ", which the model has already.");
      if (std::ranges::count(all, name) == 0)
        fail("tgraph::bind: these weights are those of a model with other parameters, such as ", name, ".");
      const int old = number_of(name, all);
      numbers[old] = parameters.add(graph_.parameters[old]);
    }
    for (NodeRecord& node : graph_.nodes) {
      if (!is_parameter(node)) continue;
      if (numbers[node.index()] == none)
        fail("tgraph::bind: the model reads ", all[static_cast<std::size_t>(node.index())],
             ", which these weights lack. Make them with tgraph::weights_for, for this model.");
      node.attrs = Numbered{numbers[node.index()]};
    }
    for (const ChoiceSource source : std::exchange(graph_.choice_sources, {})) {
      if (numbers[source.parameter] != none)
        graph_.choice_sources.add({source.choice, numbers[source.parameter]});
    }
    graph_.parameters = std::move(parameters);
    return std::move(*this).finish();
  }

  Graph finish() && {
    if (trains_) add_training(context_);
    tidy(graph_);
    return std::move(graph_);
  }

 private:
  Context context_;
  Graph& graph_;
  bool trains_ = false;
};

/// A recorded graph with the parameters that `options` give it, which `makeup` then describes.
inline Graph varied_by(Graph graph, const Options& options, Makeup& makeup) {
  const Lora& lora = options.lora;
  const double alpha = lora.alpha.value_or(static_cast<double>(lora.rank));
  if (lora.rank < 0 || !std::isfinite(alpha) || (lora.rank == 0 && (lora.alpha || !lora.targets.empty())))
    fail("tgraph: LoRA's rank is ", lora.rank, " and its alpha ", alpha,
         "; they must be at least 1, and finite.");
  if (lora.rank == 0 && options.weights == DType::f32 && std::ranges::none_of(graph.nodes, is_switch))
    return graph;
  const int declared = graph.parameters.size();
  Variation variation(std::move(graph));
  const std::set<std::string> before = variation.read_parameters();
  makeup.switches = variation.settle(options.settings);
  const std::set<std::string> after = variation.read_parameters();
  if (lora.rank > 0) {
    makeup.lora_scale = alpha / static_cast<double>(lora.rank);
    variation.adapt(lora.targets, makeup.lora_scale);
    variation.fix_rank(lora.rank);
  }
  makeup.format = options.weights;
  if (options.weights != DType::f32) variation.quantize(options);
  Names kept = variation.names();
  makeup.adapters.assign(kept.begin() + declared, kept.end());
  makeup.lacks_some = std::erase_if(kept, [&](const std::string& name) {
                        return before.contains(name) && !after.contains(name);
                      }) > 0;
  return std::move(variation).finish(kept);
}

/// The same, with the parameters that `weights` have.
inline Graph varied_as(Graph graph, const WeightStore& weights, const Options& options) {
  const Makeup& makeup = weights.makeup;
  if (options.lora.rank != 0 && makeup.adapters.empty())
    fail(
        "tgraph::bind: the options ask for LoRA, but the weights have no adapters. Make them with "
        "tgraph::weights_for.");
  if (options.weights != DType::f32 && options.weights != makeup.format && !weights.names.empty())
    fail("tgraph::bind: Options::weights is ", name_of(options.weights), ", but the weights were made with ",
         name_of(makeup.format), ". Make them with tgraph::weights_for.");
  if (const Lora& lora = options.lora; lora.rank != 0) {
    const Extents& second = weights.slot(weights.find(makeup.adapters.back())).global;
    if (lora.rank != second[second.size() - 1] ||
        lora.alpha.value_or(static_cast<double>(lora.rank)) / static_cast<double>(lora.rank) !=
            makeup.lora_scale)
      fail("tgraph::bind: the options' LoRA has another rank or alpha than the weights were made with.");
  }
  if (makeup.has_own_parameters() && std::ranges::none_of(graph.nodes, is_switch)) return graph;
  SettingValues settings = options.settings;
  for (const auto& [name, value] : makeup.switches) {
    if ((settings.emplace(name, value).first->second != 0) != (value != 0))
      fail("tgraph::bind: the setting ", name, " is ", settings[name], ", but the weights were made with ",
           value, ".");
  }
  Names targets;
  for (const Argument& parameter : graph.parameters) {
    if (makeup.is_adapter(factor_name(parameter.path))) targets.push_back(path_text(parameter.path));
  }
  Variation variation(std::move(graph));
  variation.settle(settings);
  if (!targets.empty()) variation.adapt(targets, makeup.lora_scale);
  return std::move(variation).finish(weights.names);
}

/// As in peft, the first factor has the variance of PyTorch's linear layers, and the second stays zero.
inline void start_adapters(const Graph& graph, const WeightStore& weights, std::uint64_t seed) {
  for (int i = 0; i < graph.parameters.size(); ++i) {
    const Argument& factor = graph.parameters[i];
    if (!factor.is_adapter || factor.path.back() != "lora_A") continue;
    double inputs = 1;
    for (int p = factor.shape.size() - 1; graph.dims[factor.shape[p]].key != LoraRank::spec.key; --p)
      inputs *= static_cast<double>(weights.slot(i).global[p]);
    const std::string name = path_text(factor.path);
    const double deviation = 1 / std::sqrt(3 * inputs);
    factor.dtype == DType::f32 ? ParameterView<f32>(weights.piece(i), name).randomize(seed, deviation)
                               : ParameterView<f64>(weights.piece(i), name).randomize(seed, deviation);
  }
}

}  // namespace tgraph::detail
