// The calls of a small graph with no loops, worked out to the last stride. Every tensor is an offset in a
// slot: an argument, the output or the scratch. Running it takes only their addresses.
#pragma once

#include <optional>
#include <tgraph/comm/verdict.hpp>
#include <tgraph/eager/prepared_call.hpp>
#include <tgraph/lower/arena.hpp>
#include <tgraph/run/exchange.hpp>
#include <tgraph/run/launch.hpp>

namespace tgraph::detail {

/// How the output may lie on an input.
enum class Overlap : std::uint8_t { none, exact, any };

class EagerPlan {
 public:
  struct Place {
    int slot = 0;
    Index offset = 0;  // in bytes
    RawView view;      // with no data
  };

  /// `graph` is tidy. `inputs` give their layouts. The output slot is the memory that the results show,
  /// unless that is an input's. All arguments must outlive the plan.
  EagerPlan(const Graph& graph, const Ranges& ranges, const Topology& topology, Kernels kernels,
            const EagerSetting& setting, std::span<const RawView> inputs)
      : graph_(graph),
        ranges_(ranges),
        topology_(topology),
        setting_(setting),
        output_(static_cast<int>(inputs.size())) {
    Marks is_output(graph.size());
    for (const Id result : graph.results) is_output[owner_of(graph, result)] = true;
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      if (node.op->role == Role::input) {
        places_.add({node.index(), 0, inputs[static_cast<std::size_t>(node.index())]});
        places_[id].view.data = nullptr;
      } else if (is_view(node.op->role)) {
        places_.add(through(places_[node.in[0]], node, rule_of(graph, id), 0, the_result, node.shape));
      } else {
        const Index bytes = is_here(node) && !is_call(node) ? checked_bytes(ranges, node) : 0;
        Index& taken = is_output[id] ? output_bytes_ : temporary_bytes_;
        places_.add({is_output[id] ? output_ : output_ + 1, std::exchange(taken, taken + bytes),
                     dense_view(nullptr, node.dtype, ranges.extents(node.shape))});
        const Id maker = maker_of(graph, id);
        if (id + 1 == values_of(graph, maker).end) add_step(maker, rule_of(graph, maker), kernels);
      }
    }
  }

  EagerPlan(const EagerPlan&) = delete;
  EagerPlan& operator=(const EagerPlan&) = delete;
  ~EagerPlan() = default;

  [[nodiscard]] const Place& result(int number = 0) const { return places_[graph_.results[number]]; }
  [[nodiscard]] Index output_bytes() const { return output_bytes_; }
  [[nodiscard]] Index scratch_bytes() const { return temporary_bytes_ + kernel_bytes_; }
  [[nodiscard]] bool is_here(const NodeRecord& node) const {
    return topology_.holds(node.mesh, setting_.rank());
  }

  /// Only the last step writes the output, so what that one does not read is safe.
  [[nodiscard]] Overlap overlap(int input) const {
    Overlap allowed = Overlap::any;
    if (steps_.empty()) return allowed;
    const Step& last = steps_.back();
    for (const Id operand : last.node->in) {
      const Place& place = places_[operand];
      if (place.slot != input) continue;
      const bool same = !is_call(*last.node) && graph_[operand].shape == last.node->shape &&
                        place.offset == 0 && place.view.strides == last.whole.view.strides &&
                        size_of(place.view.dtype) == size_of(last.whole.view.dtype);
      allowed = std::min(
          allowed, same && last.kernel != nullptr && last.kernel->in_place ? Overlap::exact : Overlap::none);
    }
    return allowed;
  }

  void run(const Slots& slots) {
    if (!needs_verdict_) {
      for (Step& step : steps_) run(step, slots);
      return;
    }
    verdict_.start(setting_.ranks);
    for (Step& step : steps_)
      step.kernel == nullptr ? run(step, slots) : verdict_.attempt([&] { run(step, slots); });
    verdict_.reach();
  }

 private:
  /// Any of these parts, in this order: fill the result, copy into it, call a kernel, and communicate.
  struct Step {
    const NodeRecord* node = nullptr;
    const Kernel* kernel = nullptr;
    bool fills = false;
    bool copies = false;
    Place in[max_operands], whole, window;
    Call call;
    IdRange values;
    std::unique_ptr<ResultViews> results;  // of a built-in op with several
    std::unique_ptr<NodeCall> named;
    Index number =
        0;  // among the custom calls, so that reshards around it do not change whose state it meets
    Index rounds = 1;
  };

  [[nodiscard]] Place through(Place place, const NodeRecord& node, const Rule& rule, int from, int to,
                              const Shape& shape) const {
    place.offset += window_bytes(place.view, graph_, ranges_, node);
    place.view = view_through(rule, ranges_, place.view, from, to, shape);
    place.offset += step_by_windows(place.view, graph_, ranges_, node);
    return place;
  }

  void add_step(Id id, const Rule& rule, Kernels kernels) {
    const NodeRecord& node = graph_[id];
    const Role role = node.op->role;
    needs_verdict_ =
        needs_verdict_ || (setting_.ranks != nullptr && has_kernel(role) && may_fail(node, rule));
    if (!is_here(node) && !communicates(role)) return;
    Step& step = steps_.emplace_back();
    step.node = &node;
    step.values = values_of(graph_, id);
    step.window = step.whole = places_[id];
    for (int i = 0; i < node.in.size(); ++i) step.in[i] = places_[node.in[i]];
    if (has_kernel(role)) return add_call(id, step, rule, Candidates(kernels, graph_, id, setting_.device));
    if (role == Role::exchange) {
      const Staging staging = staging_for(graph_, ranges_, node, topology_.fullest(), topology_.ranks());
      kernel_bytes_ = std::max(kernel_bytes_, staging.bytes);
      step.rounds = staging.rounds;
      if (!exchanger_) exchanger_.emplace(graph_, ranges_, topology_, engine_);
      return;
    }
    step.fills = role == Role::share;
    step.copies = is_here(node) && (role != Role::share || keeps_share(node.attrs.as<Sharing>(), ranges_));
    step.window = role == Role::reshape
                      ? Place{step.whole.slot, step.whole.offset,
                              dense_view(nullptr, node.dtype, step.in[0].view.sizes)}
                      : through(step.whole, node, rule, the_result, 0, graph_[node.in[0]].shape);
  }

  void add_call(Id id, Step& step, const Rule& rule, const Candidates& candidates) {
    const NodeRecord& node = *step.node;
    const auto view_of = [this](Id of) { return places_[of].view; };
    Call& call = step.call;
    call.executor = setting_.executor;
    call.nest.accumulate = step.fills = node.op->sparse;
    step.window.offset += window_bytes(step.whole.view, graph_, ranges_, node);
    if (node.op->is_custom) {
      step.named = std::make_unique<NodeCall>(graph_, ranges_, id, view_of);
      step.named->rank = setting_.rank();
      step.number = custom_calls_++;
      call.named = step.named.get();
    } else {
      describe_call(call, graph_, ranges_, node, rule, view_of, step.window.view);
      if (is_call(node)) step.results = std::make_unique<ResultViews>(graph_, id, view_of);
      if (is_call(node)) call.results = step.results->all();
    }
    step.kernel = &candidates.choose(call);
    if (step.kernel->scratch != nullptr)
      call.scratch_bytes = round_up(step.kernel->scratch(call, call.executor->workers()), alignment);
    kernel_bytes_ = std::max(kernel_bytes_, call.scratch_bytes);
  }

  static std::byte* address(const Place& place, const Slots& slots) {
    std::byte* const start = slots.arguments[place.slot];
    return start == nullptr ? nullptr : start + place.offset;
  }

  static RawView view_at(const Place& place, const Slots& slots) {
    RawView view = place.view;
    view.data = address(place, slots);
    return view;
  }

  void run(Step& step, const Slots& slots) {
    if (step.kernel == nullptr || step.fills) move(step, slots);
    if (step.kernel == nullptr) return;
    Call& call = step.call;
    for (int i = 0; i < step.node->in.size(); ++i) call.nest.in[i] = address(step.in[i], slots);
    call.nest.out = address(step.window, slots);
    call.scratch = slots.arguments[output_ + 1] + temporary_bytes_;
    for (int i = 0; step.named != nullptr && i < step.node->in.size(); ++i) {
      step.named->tensors[i].view.data = address(step.in[i], slots);
      step.named->tensors[i].stamp =
          slots.stamps != nullptr && step.in[i].slot < output_ ? slots.stamps[step.in[i].slot] : 0;
    }
    for (Id value = step.values.first; (step.named || step.results) && value < step.values.end; ++value) {
      const auto number = static_cast<std::size_t>(result_number(graph_[value]));
      (step.named ? step.named->outputs[number].view : step.results->all()[number]).data =
          address(places_[value], slots);
    }
    run_kernel(*step.kernel, call, *slots.states, {slots.place, step.number});
  }

  /// All that is no kernel.
  [[gnu::noinline]] void move(const Step& step, const Slots& slots) {
    const NodeRecord& node = *step.node;
    const RawView whole = view_at(step.whole, slots);
    if (step.fills) cpu::fill_view(whole, neutral_of(node.attrs.as<Sharing>().reduction), *setting_.executor);
    if (step.copies)
      cpu::copy_view(view_at(step.in[0], slots), view_at(step.window, slots), false, *setting_.executor);
    if (node.op->role == Role::collective)
      all_reduce(is_here(node) ? &whole : nullptr, node, topology_, engine_);
    if (node.op->role == Role::exchange)
      exchanger_->run(node, view_at(step.in[0], slots), whole, false,
                      slots.arguments[output_ + 1] + temporary_bytes_, step.rounds);
  }

  const Graph& graph_;
  const Ranges& ranges_;
  const Topology& topology_;
  EagerSetting setting_;
  Engine engine_{*setting_.executor, setting_.ranks};
  int output_;  // its slot
  Table<Place> places_;
  std::vector<Step> steps_;
  Index custom_calls_ = 0;
  Index output_bytes_ = 0;
  Index temporary_bytes_ = 0;
  Index kernel_bytes_ = 0;  // after the temporaries
  std::optional<Exchanger> exchanger_;
  bool needs_verdict_ = false;
  Verdict verdict_;
};

}  // namespace tgraph::detail
