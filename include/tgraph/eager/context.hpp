// The context that computes each op as it is emitted. It puts the op in a graph of its own, with its operands
// as inputs, propagates their placements through that as a compiled program would, and runs the result.
#pragma once

#include <tgraph/eager/evaluator.hpp>
#include <tgraph/eager/lease.hpp>
#include <tgraph/eager/plan.hpp>
#include <tgraph/eager/sizes.hpp>

namespace tgraph::detail {

class EagerContext final : public Evaluator {
 public:
  /// What a rank has of a node.
  struct Held {
    RawView view;
    Dist dist = {};
    const Store* weights = nullptr;  // if it shows those
  };

  EagerContext(Kernels kernels, Options options,
               std::shared_ptr<KernelStates> states = std::make_shared<KernelStates>())
      : loans_(options),
        kernels_(kernels),
        options_(std::move(options)),
        executor_(threads_for(options_), options_.pool),
        setting_{Device::cpu, options_.communicator, &executor_},
        topology_(graph, {}, ranks_of(options_)),
        sizes_(options_.sizes),
        states_(std::move(states)) {
    if (options_.accelerator) fail("tgraph::Eager: eager calls take no accelerator. Use tgraph::bind.");
    eager = graph.is_eager = true;
    epoch = lease_.epoch();
    setting_.states = states_.get();
    compute = [](Context& context, Id id) {
      auto& self = static_cast<EagerContext&>(context);
      self.loans_.check();
      self.run(id);
    };
    measure = [](Context& context, Id dim) {
      auto& self = static_cast<EagerContext&>(context);
      self.settle({dim});
      return self.ranges_[dim].size;
    };
  }

  [[nodiscard]] std::unique_ptr<Evaluator> successor() const override {
    auto next = std::make_unique<EagerContext>(kernels_, options_, states_);
    next->resets_ = resets_ + 1;
    return next;
  }

  [[nodiscard]] const EagerSetting& setting() const { return setting_; }
  [[nodiscard]] Kernels kernels() const { return kernels_; }
  [[nodiscard]] const GlobalSizes& sizes() const { return sizes_.global(); }
  [[nodiscard]] const Held& held(Id id) const { return held_[id]; }

  Ref adopt(const RawView& view, const InlineVector<DimSpec, max_rank>& dims,
            const Sharding* sharding = nullptr, const Store* weights = nullptr) override {
    Shape shape;
    for (const DimSpec& dim : dims) shape.push_back(graph.dim(dim));
    const Dist dist = sharding == nullptr ? Dist{} : dist_in(graph, sharding->dist);
    if (dist.mesh != none && setting_.ranks == nullptr)
      fail("tgraph::Eager: this tensor is distributed, so the options need its mesh and communicator.");
    seat_ranks();
    // A tensor that is refused must leave none of its sizes behind.
    EagerSizes sizes = sizes_;
    for (int p = 0; p < shape.size(); ++p)
      sizes.set(graph, shape[p], (sharding == nullptr ? view.sizes : sharding->global)[p], dims[p].is_local);
    sizes.solve(graph, topology_);
    sizes_ = std::move(sizes);
    const Shape cut = sharded_shape(graph, shape, dist);
    const Ref ref = emit<Input>(compute_type(view.dtype), shape, {});
    if (sharding != nullptr && topology_.holds(dist.mesh, setting_.rank()))
      check_piece(graph, ranges_, cut, view.sizes, sharding->offsets);
    held_[ref.id] = {view, dist, weights};
    return ref;
  }

  void keep(std::shared_ptr<const void> owner) override { kept_.push_back(std::move(owner)); }

  RawView dense(Ref ref) override {
    check(ref);
    if (held_[ref.id].dist.mesh != none) ref = annotate<Reshard>(ref, {0});
    return piece(ref).first;
  }

  std::pair<RawView, Sharding> piece(Ref ref) override {
    check(ref);
    const Held own = held_[ref.id];

    const Shape cut = sharded_shape(graph, ref.shape(), own.dist);
    settle({});
    Extents sizes = ranges_.extents(cut);

    const bool is_here = topology_.holds(own.dist.mesh, setting_.rank());
    if (!is_here) std::ranges::fill(sizes, 0);
    RawView copy = dense_view(nullptr, ref.dtype(), sizes);
    copy.data =
        memory_.emplace_back(Memory::zeros(copy.count() * size_of(copy.dtype), "an eager result")).data();
    if (is_here) cpu::copy_view(own.view, copy, false, executor_);
    return {copy, sharding_of(graph, ranges_, cut, own.dist)};
  }

 private:
  /// Sets the graph's own nodes aside, for as long as it lives.
  struct Aside {
    explicit Aside(Graph& of) : graph(of), nodes(std::exchange(of.nodes, {})) {}
    Aside(const Aside&) = delete;
    Aside& operator=(const Aside&) = delete;
    ~Aside() {
      graph.nodes = std::move(nodes);
      graph.results = {};
    }
    Graph& graph;
    Table<NodeRecord> nodes;
  };

  void check(Ref ref) const {
    if (ref.id == none) fail("tgraph::Eager: a Value was read before anything was assigned to it.");
    if (ref.context != this) fail("tgraph::Eager: this Value belongs to another context.");
  }

  /// Takes in the meshes that have been named since the last time.
  void seat_ranks() {
    if (setting_.ranks == nullptr || graph.axes.empty()) return;
    topology_ = Topology(graph, MeshAccess::within(options_.mesh, graph.axes), setting_.ranks->size());
    prepare_axes(*setting_.ranks, graph, topology_);
  }

  void settle(const Shape& needed) {
    sizes_.solve(graph, topology_);
    for (const Id dim : needed) sizes_.require(graph, dim);
    sizes_.cut(ranges_, graph, topology_.position(setting_.rank()));
  }

  /// A local dimension that a tensor has given a size tells the global one, once it is tied to a shard.
  void gather_local_sizes(const Shape& shape) {
    for (const Id dim : shape) {
      const DimRecord record = graph.dims[dim];
      const std::optional<Index> own = sizes_.own(dim);
      if (record.local_of == none || !own) continue;
      ShardSizes shards(graph, topology_, setting_.ranks, record);
      shards.gather(*own);
      sizes_.set(graph, record.local_of, shards.global_size());
      settle({});
      shards.check(ranges_);
    }
  }

  void run(Id id) {
    NodeRecord node = graph[id];
    while (held_.size() < graph.size()) held_.add({});
    for (; settled_settings_ < graph.settings.size(); ++settled_settings_) {
      const auto given = options_.settings.find(graph.settings[settled_settings_].name);
      if (given != options_.settings.end()) graph.settings[settled_settings_].value = given->second;
    }
    const bool annotates = is_annotation(node);
    if (annotates && setting_.ranks == nullptr && node.attrs.as<Placing>().from != none &&
        node.attrs.as<Placing>().to != none)
      fail("tgraph::Eager: ", node.op->name, " needs a communicator in the options.");
    if (annotates) seat_ranks();
    if (is_op<FromLocal>(node)) gather_local_sizes(graph[node.in[0]].shape);
    if (is_op<ToLocal>(node) || is_input(node)) gather_local_sizes(node.shape);
    const Id measured = node.attrs.as<Literal>().size_of_dim;
    settle(measured == none ? node.shape : Shape{measured});
    const auto [first, end] = values_of(graph, id);
    for (Id value = id + 1; value < end; ++value) settle(graph[value].shape);
    if (is_input(node)) return;

    const Aside aside(graph);
    Table<Memories::Layout> operands;
    graph.inputs.assign(node.in.size(), {});
    for (int i = 0; i < node.in.size(); ++i) {
      const Held& held = held_[node.in[i]];
      operands.add({held.view, {}, held.weights});
      graph.inputs[i].is_given_up = node.attrs.are<GivenUp>();
      const NodeRecord& operand = aside.nodes[node.in[i]];
      Id input =
          graph.nodes.add({&op_info<Input>, operand.dtype, operand.shape, {}, Numbered{i}, top_scope, {}});
      input = declare_input(graph, input, held.dist);
      if (is_narrow(held.view.dtype) && has_kernel(node) && !node.op->reads_narrow)
        input = append_after<Own>(graph, input);
      node.in[i] = input;
    }
    const Id call = graph.nodes.add(node);
    for (Id value = first; value < end; ++value) {
      NodeRecord result = aside.nodes[value];
      result.in = {call};
      graph.results.add(value == id ? call : graph.nodes.add(result));
    }
    if (setting_.ranks != nullptr && !graph.axes.empty()) {
      propagate(graph);
      tidy(graph);
      sizes_.cut(ranges_, graph, topology_.position(setting_.rank()));
      check_local_reshapes(graph, ranges_, topology_);
    }
    run_alone({operands.begin(), operands.end()}, node.op->is_named ? ++custom_calls_ : 0, first);
  }

  /// Holds the results as the nodes from `first` on.
  void run_alone(std::span<const Memories::Layout> operands, Index place, Id first) {
    for (NodeRecord& node : graph.nodes) {
      if (is_input(node)) node.dtype = operands[static_cast<std::size_t>(node.index())].view.dtype;
    }
    EagerPlan plan(graph, ranges_, topology_, kernels_, setting_, operands, graph.results.size());
    Memories& memories = plan.memories();
    for (int k = 0; k < graph.results.size(); ++k) {
      if (plan.place_of_result(k).memory == memories.output(k))
        memories.addresses[memories.output(k)] =
            memory_.emplace_back(plan.schedule().output_bytes[k], "an eager result").data();
    }
    if (scratch_.size() < plan.schedule().arena_bytes)
      scratch_ = Memory(plan.schedule().arena_bytes, "a kernel's scratch");
    memories.addresses[memories.arena()] = scratch_.data();
    plan.given().place = place;
    plan.given().key = random_bits(options_.seed, resets_);
    plan.given().checks_nan = options_.check_nan;
    plan.run();
    for (int k = 0; k < graph.results.size(); ++k) {
      Held& held = held_[first + k] = {plan.result(k), dist_of(graph.dims.begin(), graph[graph.results[k]]),
                                       memories.layouts[plan.place_of_result(k).memory].weights};
      if (!plan.is_here(k)) held.view.data = nullptr;
    }
  }

  Lease lease_;
  Loans loans_;
  Kernels kernels_;
  Options options_;
  TeamExecutor executor_;
  EagerSetting setting_;
  Topology topology_;
  EagerSizes sizes_;
  Ranges ranges_;
  Table<Held> held_;
  std::vector<Memory> memory_;
  Memory scratch_;
  std::vector<std::shared_ptr<const void>> kept_;
  std::shared_ptr<KernelStates> states_;
  Index custom_calls_ = 0;
  std::uint64_t resets_ = 0;
  int settled_settings_ = 0;
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)
TGRAPH_ENTRY std::unique_ptr<Evaluator> make_evaluator(Kernels kernels, const Options& options) {
  return std::make_unique<EagerContext>(kernels, options);
}
// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
