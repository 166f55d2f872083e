// Prepares an op object's calls.
#pragma once

#include <tgraph/eager/dist_tensor.hpp>
#include <tgraph/eager/plan.hpp>
#include <tgraph/eager/print.hpp>
#include <tgraph/eager/sizes.hpp>

namespace tgraph::detail {

class SizedCall : public PreparedCall {
 protected:
  explicit SizedCall(const Request& request) : known_(request.options.sizes) {}

  /// The shapes of the inputs, and then of the output if one is given. `op` names the call in an error.
  std::vector<Shape> take_sizes(Graph& graph, const Request& request, std::string_view op) {
    std::vector<Shape> shapes;
    try {
      for (const Passed* argument : request.arguments()) {
        Shape& shape = shapes.emplace_back();
        for (const Index size : argument->global()) {
          const Id dim = graph.dim(argument->kind->dims[shape.size()]);
          known_.set(graph, dim, size);
          shape.push_back(dim);
        }
      }
    } catch (const Error& error) {
      std::string given;
      for (const Passed* argument : request.arguments()) {
        given += argument == request.output ? " into " : given.empty() ? " on " : ", ";
        given += type_text(argument->kind->dtype, argument->kind->dims, argument->global());
      }
      fail(error.what(), " The call is of ", op, given, ".");
    }
    return shapes;
  }

  EagerSizes known_;
  Ranges ranges_;
};

class GraphCall final : public SizedCall {
 public:
  GraphCall(Graph graph, Kernels kernels, const Request& request)
      : SizedCall(request), graph_(std::move(graph)), ranks_(request.setting.ranks) {
    for (const auto& [name, value] : request.attributes) {
      if (name.empty() || std::ranges::count(graph_.settings, name, &SettingRecord::name) == 0)
        fail("tgraph::OpObject: the op has no attribute '", name, "'.");
    }
    apply_settings(graph_, request.attributes);
    const std::vector<const Passed*> arguments = request.arguments();
    std::vector<Shape> shapes = take_sizes(graph_, request, name());
    std::vector<Dist> dists;
    dists.reserve(arguments.size());
    for (const Passed* argument : arguments)
      dists.push_back(argument->sharding == nullptr ? Dist{} : dist_of_argument((*argument->sharding)->dist));
    const Topology& topology = topology_.emplace(
        graph_, graph_.axes.empty() ? MeshShape() : MeshAccess::within(request.options.mesh, graph_.axes),
        ranks_of(request.options));
    known_.solve(graph_, topology);
    for (Id dim = 0; dim < graph_.dims.size(); ++dim) known_.require(graph_, dim);
    distribute(dists, request.inputs.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) shapes[i] = sharded_shape(graph_, shapes[i], dists[i]);
    known_.cut(ranges_, graph_, topology.position(request.setting.rank()));
    check_local_reshapes(graph_, ranges_, topology);
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      if (arguments[i]->sharding != nullptr && topology.holds(dists[i].mesh, request.setting.rank()))
        check_piece(graph_, ranges_, shapes[i], arguments[i]->extents(), (*arguments[i]->sharding)->offsets);
    }
    make_plan(kernels, request);
  }

  void connect() const override {
    if (ranks_ != nullptr) prepare_axes(*ranks_, graph_, *topology_);
  }

  void run(const Slots& slots, Allocator /*allocator*/) override { plan_->run(slots); }

 private:
  /// That of its one op, if it has only one.
  [[nodiscard]] std::string_view name() const {
    const auto computes = [](const NodeRecord& node) { return has_kernel(node.op->role); };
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

  /// `dists` are those of the inputs, and then of the output if one is given.
  void distribute(const std::vector<Dist>& dists, std::size_t inputs) {
    for (Argument& input : graph_.inputs) input.dist = none;
    Table<Id> declared(graph_.size(), none);
    for (Id id = 0; id < declared.size(); ++id) {
      if (graph_[id].op->role != Role::input) continue;
      const Dist& dist = dists[static_cast<std::size_t>(graph_[id].index())];
      declared[id] = declare_input(graph_, graph_.nodes.add(NodeRecord(graph_[id])), dist);
    }
    redirect(graph_, declared);
    tidy(graph_);
    propagate(graph_);
    if (dists.size() > inputs && !graph_.axes.empty()) {
      Dist wanted = dists.back();
      wanted.mesh = std::max(wanted.mesh, 0);
      graph_.results[0] = resharded(graph_, graph_.results[0], wanted);
    }
    fold(graph_, false);
    const Role role = graph_[graph_.results[0]].op->role;
    if (is_view(role) || role == Role::input)
      graph_.results[0] = append_after<Own>(graph_, graph_.results[0]);
  }

  void make_plan(Kernels kernels, const Request& request) {
    std::vector<RawView> layouts;
    for (const Passed& input : request.inputs) layouts.push_back(input.layout());
    const EagerPlan& plan = plan_.emplace(graph_, ranges_, *topology_, kernels, request.setting, layouts);
    const NodeRecord& result = graph_[graph_.results[0]];
    sizes = ranges_.extents(result.shape);
    if (!plan.is_here(result)) std::ranges::fill(sizes, 0);
    sharding = std::make_shared<Sharding>(
        sharding_of(graph_, ranges_, result.shape, dist_of(graph_.dims.begin(), result)));
    scratch_bytes = plan.scratch_bytes();
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      const Overlap overlap = plan.overlap(static_cast<int>(i));
      if (overlap != Overlap::any) restrictions.push_back({layouts.size(), i, overlap == Overlap::exact});
    }
  }

  Graph graph_;
  Communicator* ranks_;
  std::optional<Topology> topology_;
  std::optional<EagerPlan> plan_;
};

class DirectCall final : public SizedCall {
 public:
  DirectCall(const CustomInfo& op, DType result_type, const TensorKind* result, bool kernel_sizes,
             const Request& request)
      : SizedCall(request), kernel_sizes_(kernel_sizes), named_{&graph_, &ranges_, &op} {
    std::vector<NodeRecord> nodes(request.inputs.size() + 1);
    const std::vector<Shape> shapes = take_sizes(graph_, request, op.name);
    for (std::size_t i = 0; i < request.inputs.size(); ++i) nodes[i].shape = shapes[i];
    Shape& shape = nodes.back().shape;
    for (int p = 0; result != nullptr && p < result->dims.size(); ++p)
      shape.push_back(graph_.dim(result->dims[p]));
    known_.solve(graph_, Topology(graph_, {}, 1));
    for (int p = 0; !kernel_sizes && p < shape.size(); ++p) known_.require(graph_, shape[p]);
    known_.cut(ranges_, graph_, {});
    sizes = ranges_.extents(shape);

    for (std::size_t i = 0; i < request.inputs.size(); ++i)
      tensors_.push_back(named_.describe(nodes[i], request.inputs[i].layout(), op.input_at(i).dims));
    if (result != nullptr)
      tensors_.push_back(
          named_.describe(nodes.back(), dense_view(nullptr, result_type, sizes), op.outputs[0].dims));
    if (kernel_sizes) std::ranges::fill(sizes, -1);
    named_.inputs = std::span(tensors_).first(request.inputs.size());
    named_.outputs = std::span(tensors_).subspan(request.inputs.size());
    named_.rank = request.setting.rank();
    for (const std::string_view name : op.attributes)
      named_.attributes.push_back(request.attributes.find(name)->second);
    call_.named = &named_;
    call_.executor = request.setting.executor;
    const KernelKey key{key_of(op.name), result_type, request.inputs[0].kind->dtype};
    kernel_ = &Candidates(op.kernels, op.name, key, request.setting.device).choose(call_);
    if (kernel_->scratch != nullptr)
      scratch_bytes = call_.scratch_bytes = kernel_->scratch(call_, call_.executor->workers());

    for (std::size_t written = 0; written < tensors_.size(); ++written) {
      if (written < request.inputs.size() && !op.input_at(written).is_mutable) continue;
      for (std::size_t other = 0; other < request.inputs.size(); ++other) {
        const bool alike =
            nodes[written].shape == nodes[other].shape && !(kernel_sizes && written == request.inputs.size());
        if (other != written) restrictions.push_back({written, other, kernel_->in_place && alike});
      }
    }
  }

  void run(const Slots& slots, Allocator allocator) override {
    for (std::size_t i = 0; i < tensors_.size(); ++i) tensors_[i].view.data = slots.arguments[i];
    call_.scratch = slots.arguments[named_.inputs.size() + 1];
    named_.resize = kernel_sizes_ ? allocator.resize : nullptr;
    named_.owner = allocator.owner;
    run_kernel(*kernel_, call_, *slots.states, {});
    if (named_.resize != nullptr)
      fail("tgraph: the kernel of ", named_.op->name, " did not call resize_output.");
  }

 private:
  bool kernel_sizes_;
  Graph graph_;  // has only dimensions
  std::vector<NamedTensor> tensors_;
  NamedCall named_;
  Call call_;
  const Kernel* kernel_ = nullptr;
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)

TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare_graph_call(Graph graph, Kernels kernels,
                                                              const Request& request) {
  return std::make_unique<GraphCall>(std::move(graph), kernels, request);
}

TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare_direct_call(const CustomInfo& op, DType result_type,
                                                               const TensorKind* result, bool kernel_sizes,
                                                               const Request& request) {
  return std::make_unique<DirectCall>(op, result_type, result, kernel_sizes, request);
}

// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
