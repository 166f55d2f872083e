// Prepares an op object's calls.
#pragma once

#include <tgraph/custom/custom_op.hpp>
#include <tgraph/eager/dist_tensor.hpp>
#include <tgraph/eager/plan.hpp>
#include <tgraph/eager/print.hpp>
#include <tgraph/eager/sizes.hpp>

namespace tgraph::detail {

class GraphCall final : public PreparedCall {
 public:
  /// The first `count` results of `graph` are the call's outputs, and the others the inputs that it changes.
  GraphCall(Graph graph, int count, Kernels kernels, const Request& request, const EagerSetting& setting,
            bool kernel_sizes = false)
      : graph_(std::move(graph)),
        ranks_(setting.ranks),
        known_(request.options.sizes),
        first_key_(random_bits(request.options.seed, 0)) {
    for (const auto& [attribute, value] : request.attributes) {
      if (attribute.empty() || std::ranges::count(graph_.settings, attribute, &SettingRecord::name) == 0)
        fail("tgraph::OpObject: ", name(), " has no attribute '", attribute, "'.");
    }
    apply_settings(graph_, request.attributes);
    const std::vector<const Passed*> arguments = request.arguments();
    std::vector<Shape> shapes = take_sizes(request);
    std::vector<Dist> dists;
    dists.reserve(arguments.size());
    for (const Passed* argument : arguments)
      dists.push_back(argument->sharding == nullptr ? Dist{} : dist_of_argument((*argument->sharding)->dist));
    const Topology& topology = topology_.emplace(
        graph_, graph_.axes.empty() ? MeshShape() : MeshAccess::within(request.options.mesh, graph_.axes),
        ranks_of(request.options));
    known_.solve(graph_, topology);
    for (Id dim = 0; dim < graph_.dims.size() && !kernel_sizes; ++dim) known_.require(graph_, dim);
    distribute(dists, request.inputs.size(), count);
    for (std::size_t i = 0; i < shapes.size(); ++i) shapes[i] = sharded_shape(graph_, shapes[i], dists[i]);
    known_.cut(ranges_, graph_, topology.position(setting.rank()));
    check_local_reshapes(graph_, ranges_, topology);
    check_scans(graph_, ranges_);
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      if (arguments[i]->sharding != nullptr && topology.holds(dists[i].mesh, setting.rank()))
        check_piece(graph_, ranges_, shapes[i], arguments[i]->extents(), (*arguments[i]->sharding)->offsets);
    }
    make_plan(kernels, request, setting, count, kernel_sizes);
  }

  void connect() const override {
    if (ranks_ != nullptr) prepare_axes(*ranks_, graph_, *topology_);
  }

  void run(Allocator allocator, std::uint64_t number) override {
    plan_->given().allocator = allocator;
    plan_->given().key = first_key_ + number;
    plan_->run();
  }

 private:
  /// That of its one op, if it has only one.
  [[nodiscard]] std::string_view name() const {
    const auto computes = [](const NodeRecord& node) { return has_kernel(node); };
    if (std::ranges::count_if(graph_.nodes, computes) != 1) return "a function";
    return std::ranges::find_if(graph_.nodes, computes)->op->name;
  }

  /// A piece gives itself away by its size, but a share would pass for the whole.
  Dist dist_of_argument(const PortableDist& dist) {
    const auto is_share = [](Placement placed) { return placed.partial != Reduction::none; };
    if (ranks_ == nullptr && std::ranges::any_of(dist.placements, is_share))
      fail("tgraph::OpObject: a tensor is Partial, so the options need its mesh and communicator.");
    return dist_in(graph_, dist);
  }

  /// The shapes of the inputs, and then of the outputs if they are given.
  std::vector<Shape> take_sizes(const Request& request) {
    std::vector<Shape> shapes;
    try {
      for (const Passed* argument : request.arguments()) {
        Shape& shape = shapes.emplace_back();
        for (const Index size : argument->global()) {
          const Id dim = graph_.dim(argument->kind->dims[shape.size()]);
          known_.set(graph_, dim, size);
          shape.push_back(dim);
        }
      }
    } catch (const Error& error) {
      std::string given;
      for (const Passed* argument : request.arguments()) {
        given += argument == request.outputs.data() ? " into " : given.empty() ? " on " : ", ";
        given += type_text(argument->kind->dtype, argument->kind->dims, argument->global());
      }
      fail(error.what(), " The call is of ", name(), given, ".");
    }
    return shapes;
  }

  /// `dists` are those of the inputs, and then of the outputs if they are given.
  void distribute(const std::vector<Dist>& dists, std::size_t inputs, int count) {
    for (Argument& input : graph_.inputs) input.dist = none;
    Table<Id> declared(graph_.size(), none);
    for (Id id = 0; id < declared.size(); ++id) {
      if (!is_input(graph_[id])) continue;
      const Dist& dist = dists[static_cast<std::size_t>(graph_[id].index())];
      declared[id] = declare_input(graph_, graph_.nodes.add(NodeRecord(graph_[id])), dist);
    }
    redirect(graph_, declared);
    tidy(graph_);
    propagate(graph_);
    for (int k = 0; k < count && dists.size() > inputs && !graph_.axes.empty(); ++k) {
      Dist wanted = dists[inputs + static_cast<std::size_t>(k)];
      wanted.mesh = std::max(wanted.mesh, 0);
      graph_.results[k] = resharded(graph_, graph_.results[k], wanted);
    }
    fold(graph_, false);
    for (int k = 0; k < count; ++k) {
      Id& result = graph_.results[k];
      const bool is_repeated = std::find(graph_.results.begin(), &result, result) != &result;
      if (graph_[result].op->does.lies != Lies::apart || is_repeated)
        result = append_after<Own>(graph_, result);
    }
  }

  void make_plan(Kernels kernels, const Request& request, const EagerSetting& setting, int count,
                 bool kernel_sizes) {
    std::vector<Memories::Layout> layouts;
    for (const Passed& input : request.inputs) layouts.push_back({input.layout()});
    EagerPlan& plan = plan_.emplace(graph_, ranges_, *topology_, kernels, setting, layouts, count);

    plan.given().checks_nan = request.options.check_nan;
    addresses = plan.memories().addresses.begin();
    scratch_bytes = plan.schedule().arena_bytes;
    for (int k = 0; k < graph_.results.size(); ++k) {
      const auto written =
          static_cast<std::size_t>(k < count ? plan.memories().output(k) : plan.place_of_result(k).memory);
      for (std::size_t other = 0; other < layouts.size(); ++other) {
        const Overlap overlap =
            kernel_sizes && k < count ? Overlap::none : plan.overlap(k, static_cast<int>(other));
        if (other != written && overlap != Overlap::any)
          restrictions.push_back({written, other, overlap == Overlap::exact});
      }
      if (k >= count) continue;
      for (std::size_t other = layouts.size(); other < written; ++other)
        restrictions.push_back({written, other, false});
      const NodeRecord& result = graph_[graph_.results[k]];
      Output& output = outputs.emplace_back(Output{ranges_.extents(result.shape), nullptr});
      if (!plan.is_here(k) || kernel_sizes) std::ranges::fill(output.sizes, kernel_sizes ? -1 : 0);
      if (!kernel_sizes)
        output.sharding = std::make_shared<Sharding>(
            sharding_of(graph_, ranges_, result.shape, dist_of(graph_.dims.begin(), result)));
    }
  }

  Graph graph_;
  Communicator* ranks_;
  EagerSizes known_;
  std::uint64_t first_key_;
  Ranges ranges_;
  std::optional<Topology> topology_;
  std::optional<EagerPlan> plan_;
};

/// A custom op on the inputs of a request, whose number only the run may know.
inline Graph graph_of(const TypedOp& typed, const Request& request) {
  Context context;
  Graph& graph = context.graph;
  const auto type_of = [&](const TensorKind& kind) {
    ValueType type{kind.dtype, {}};
    for (const DimSpec& dim : kind.dims) type.shape.push_back(graph.dim(dim));
    return type;
  };
  NodeRecord node{typed.op, typed.element, {}, {}, Numbered{0}, top_scope, {}};
  Table<ValueType> types;
  for (const Passed& input : request.inputs) {
    const auto [dtype, shape] = type_of(*input.kind);
    const int number = graph.inputs.add({dtype, shape});
    graph.inputs[number].is_given_up = typed.op->updated(types.size()) == number;
    if (graph.inputs[number].is_given_up) types.add({dtype, shape});
    node.in.push_back(context.emit<Input>(dtype, shape, {}, Numbered{number}).id);
  }
  const int changed = types.size();
  for (const TensorKind* output : typed.outputs) types.add(type_of(*output));
  for (const auto& entry : typed.attributes)
    graph.attributes.add(setting_index(graph, {entry.name, entry.value.value}));
  const Operands results = add_declared(graph, node, types);
  for (int k = 0; k < results.size(); ++k) graph.results.add(results[(changed + k) % results.size()]);
  return std::move(graph);
}

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)

TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare_function(Graph graph, Kernels kernels,
                                                            const Request& request) {
  const int count = graph.results.size();
  return std::make_unique<GraphCall>(std::move(graph), count, kernels, request, request.setting);
}

TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare_op(const TypedOp& typed, const Request& request) {
  EagerSetting setting = request.setting;
  setting.is_alone = std::ranges::none_of(
      request.arguments(), [](const Passed* argument) { return argument->sharding != nullptr; });
  return std::make_unique<GraphCall>(graph_of(typed, request), static_cast<int>(typed.outputs.size()),
                                     Kernels{}, request, setting, typed.kernel_sizes);
}
// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
