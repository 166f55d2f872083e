// A small graph, ready to run in memory that each call gives it: its inputs, its results and its scratch.
#pragma once

#include <tgraph/eager/prepared_call.hpp>
#include <tgraph/run/interpreter.hpp>

namespace tgraph::detail {

/// How a tensor that a call writes may lie on another.
enum class Overlap : std::uint8_t { none, exact, any };

class EagerPlan {
 public:
  /// `graph` is tidy, and its first `outputs` results get memories of their own. All arguments must outlive
  /// the plan. No value is made in another's memory, so an output is written only by its own node.
  EagerPlan(const Graph& graph, const Ranges& ranges, const Topology& topology, Kernels kernels,
            const EagerSetting& setting, std::span<const Memories::Layout> inputs, int outputs)
      : graph_(graph),
        footprint_(measured(
            graph, ranges,
            {topology.fullest(), kernels, setting.executor->workers(), topology.ranks(), setting.device})),
        engine_(*setting.executor, setting.is_alone ? nullptr : setting.ranks),
        interpreter_(graph, footprint_, ranges, topology, engine_, setting.rank(), outputs) {
    for (int number = 0; const Memories::Layout& input : inputs) memories().set(number++, input);
    interpreter_.run.states = setting.states;
    interpreter_.choose_kernels();
  }

  [[nodiscard]] Memories& memories() { return interpreter_.memories; }
  [[nodiscard]] Run& given() { return interpreter_.run; }
  [[nodiscard]] const Schedule& schedule() const { return interpreter_.schedule(); }
  [[nodiscard]] Place place_of_result(int number) {
    return interpreter_.cursor().place_of(graph_.results[number]);
  }
  [[nodiscard]] RawView result(int number) const { return interpreter_.result(number); }
  [[nodiscard]] bool is_here(int result) const { return schedule().facts[graph_.results[result]].here; }

  /// What no step reads once the result is being written is safe.
  [[nodiscard]] Overlap overlap(int result, int input) {
    const Id value = graph_.results[result], maker = maker_of(graph_, value),
             buffer = schedule().storage[value].buffer;
    const Id first = buffer == none ? maker : schedule().storage.buffers()[buffer].first;
    const Place written = place_of_result(result);
    Overlap allowed = Overlap::any;
    for (int number = 0; number < schedule().steps.size(); ++number) {
      const Step& step = schedule().steps[number];
      if (step.node < first) continue;
      for (const Id operand : graph_[maker_of(graph_, step.node)].in) {
        const Place read = interpreter_.cursor().place_of(operand);
        if (read.memory != input) continue;
        const bool is_alike = graph_[operand].shape == graph_[value].shape && read.offset == 0 &&
                              read.view.strides == written.view.strides &&
                              size_of(read.view.dtype) == size_of(written.view.dtype);
        const bool is_safe = is_alike && step.action == Step::Action::kernel && step.node == maker &&
                             first == maker && interpreter_.cursor().kernel_of(number).in_place;
        allowed = std::min(allowed, is_safe ? Overlap::exact : Overlap::none);
      }
    }
    return allowed;
  }

  [[gnu::always_inline]] void run() {
    // No call can be stopped, so the ranks have to agree only on an error.
    const bool agrees = (schedule().can_fail || given().checks_nan) && engine_.ranks() != nullptr;
    if (agrees) interpreter_.start();
    interpreter_.execute_all();
    if (agrees) interpreter_.finish();
  }

 private:
  static Footprint measured(const Graph& graph, const Ranges& ranges, const Machine& machine) {
    Footprint footprint(graph, machine, Reuse::none);
    footprint.measure(graph, ranges, /*all_scratch=*/false);
    return footprint;
  }

  const Graph& graph_;
  Footprint footprint_;
  Engine engine_;
  Interpreter interpreter_;
};

}  // namespace tgraph::detail
