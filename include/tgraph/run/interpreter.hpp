// Runs a schedule on one rank: its loops, its collectives and its update. A run allocates nothing.
#pragma once

#include <tgraph/comm/verdict.hpp>
#include <tgraph/core/bad_index.hpp>
#include <tgraph/run/exchange.hpp>
#include <tgraph/run/lanes.hpp>
#include <tgraph/run/nan_check.hpp>
#include <tgraph/run/traffic.hpp>

namespace tgraph::detail {

class Interpreter {
 public:
  /// `ranges` are the largest that it will run at. It has no memory until its owner sets the `memories`.
  Interpreter(const Graph& graph, const Footprint& footprint, const Ranges& ranges, const Topology& topology,
              Engine& engine, int rank, int outputs = 0)
      : memories(graph, outputs),
        graph_(graph),
        topology_(topology),
        engine_(engine),
        executor_(engine.executor()),
        rank_(rank),
        schedule_(graph, footprint, ranges, &topology, rank, outputs),
        cursor_(schedule_, memories, ranges, run, engine, rank),
        lanes_(schedule_, memories, ranges, run, engine.executor()),
        fullest_(ranges),
        exchanger_(graph, cursor_.ranges(), topology, engine),
        results_(graph.results.size()) {
    if (Traffic::flows_in(graph))
      traffic_ = std::make_unique<Traffic>(schedule_, cursor_, memories, run, topology, engine);
  }

  [[nodiscard]] const Schedule& schedule() const { return schedule_; }
  [[nodiscard]] Cursor& cursor() { return cursor_; }

  /// For sizes and strides that will not change: gives each kernel outside the loops just the scratch that it
  /// asks for.
  /// Throws if none fits a call.
  void choose_kernels() {
    for (int number = 0; number < schedule_.steps.size(); ++number) {
      const Step& step = schedule_.steps[number];
      if (step.action != Step::Action::kernel || step.scope != top_scope) continue;
      const Call& call = cursor_.call_of(number);
      const Kernel& kernel = schedule_.footprint.kernels(step.node).choose(call);
      if (kernel.scratch != nullptr)
        schedule_.add_scratch(step.node, kernel.scratch(call, executor_.workers()));
    }
    cursor_.reopen();
  }

  /// For a program, whose inputs are whole and dense.
  void resize(const GlobalSizes& sizes) {
    Ranges& ranges = cursor_.reopen();
    ranges.reset(graph_, sizes, topology_.position(rank_));
    fullest_.reset(graph_, sizes, topology_.fullest(), Halos::largest);
    for (int i = 0; i < graph_.inputs.size(); ++i)
      memories.layouts[i].view =
          dense_view(nullptr, graph_.inputs[i].dtype, ranges.extents(graph_.inputs[i].shape));
  }

  /// A run is these three. With `may_stop`, any rank may have been given a token, whether or not this one
  /// has.
  void start(bool may_stop = false, StopToken stop = {}) {
    verdict_.start(schedule_.can_fail || may_stop || run.checks_nan ? engine_.ranks() : nullptr);
    executor_.watch(stop);
    has_committed_ = false;
    if (traffic_) traffic_->start();
  }

  /// After a run that has thrown.
  void abandon() noexcept {
    if (traffic_) traffic_->abandon();
  }

  [[gnu::always_inline]] void execute_all() { run_steps(0, schedule_.steps.size()); }

  /// In place of that, for a training batch that leaves no trace: it passes over the backward pass.
  void execute_for_results() {
    for (int number = 0, end = 0; number < schedule_.steps.size(); number = end) {
      const Step& step = schedule_.steps[number];
      end = step.action == Step::Action::loop ? step.end : number + 1;
      if (step.serves_results && step.action != Step::Action::commit) run_steps(number, end);
    }
  }

  void finish() {
    stop_watching();
    verdict_.reach();
  }

  /// For a run on a device, once that is done.
  void finish(const std::optional<Fault>& fault) {
    // A custom kernel's error on the host may have used up the verdict, and the device's faults need one too.
    if (schedule_.has_host_kernels) {
      verdict_.reach();
      verdict_.start(engine_.ranks());
    }
    if (fault) verdict_.attempt([&] { refuse_index(fault->index, fault->size); });
    finish();
  }

  /// Whether the last run got as far as writing over state or weights.
  [[nodiscard]] bool has_committed() const { return has_committed_; }

  /// Of the last run.
  [[nodiscard]] const RawView& result(int number) const {
    Result& known = results_[number];
    if (known.epoch != cursor_.epoch()) find_result(number);
    Place& place = known.place;
    place.view.data = offset_from(memories.addresses[place.memory], place.offset);
    return place.view;
  }

  void start_profile() {
    if (engine_.queue() != nullptr)
      fail("tgraph::start_profile: it times kernels on the CPU. For a GPU, use Nsight Systems.");
    // The ranks' clocks start together.
    if (engine_.has_peers()) std::ignore = engine_.ranks()->any(false);
    const auto start = [this, now = Stopwatch::Clock::now()](Stopwatch& watch, int lane) {
      watch.start(now, engine_.rank(), lane);
    };
    start(stopwatch_, 0);
    lanes_.for_each_stopwatch(start);
  }

  Profile stop_profile() {
    std::vector<Stopwatch::Lap> laps;
    stopwatch_.stop(laps);
    lanes_.for_each_stopwatch([&](Stopwatch& watch, int /*lane*/) { watch.stop(laps); });
    if (engine_.has_peers()) laps = laps_of_all(laps, *engine_.ranks());
    return profile_of(graph_, schedule_.storage.chains(), laps, topology_.ranks());
  }

  Memories memories;
  Run run;

 private:
  struct Result {
    Place place;
    std::uint64_t epoch = 0;
  };

  [[gnu::noinline]] void find_result(int number) const {
    results_[number] = {cursor_.place_of(graph_.results[number]), cursor_.epoch()};
  }

  [[gnu::always_inline]] void run_steps(int first, int end) {
    const bool is_plain = !stopwatch_.is_on() && !verdict_.is_shared() && !run.checks_nan;
    for (int number = first; number < end; ++number) {
      const Step::Action action = schedule_.steps[number].action;
      if (is_plain && action == Step::Action::kernel) {
        run_kernel(number);
      } else if (is_plain && (action == Step::Action::copy || action == Step::Action::fill)) {
        cursor_.move(number);
      } else {
        number = run_other(number);
      }
    }
  }

  [[gnu::always_inline]] void run_kernel(int number) {
    executor_.is_stopped() ? cancel() : cursor_.run_kernel(number);
  }

  /// Returns the last step that it has run.
  [[gnu::noinline]] int run_other(int number) {
    const Step& step = schedule_.steps[number];
    switch (step.action) {
      case Step::Action::loop:
        run_loop(number);
        return step.end - 1;
      case Step::Action::commit:
        commit(step.node);
        if (schedule_.second_pass != none && run.trainer->begin_second_pass()) {
          run.discards = true;  // the stored gradients are whole already
          run_steps(schedule_.second_pass, number);
          run.discards = false;
        }
        return number;
      case Step::Action::whole:
        reduce_gradient(number);
        return number;
      case Step::Action::group:
        engine_.queue()->group(
            step.chain == none ? 0 : schedule_.storage.chains().all()[step.chain].shape.size());
        return number;
      default:
        break;
    }
    if (run.checks_nan && step.action == Step::Action::ranks) {
      // Before a rank's NaN reaches the others, which would blame their own ops.
      verdict_.reach();
      verdict_.start(engine_.ranks());
    }
    stopwatch_.time(step.node, 1, [&] {
      if (step.action == Step::Action::kernel) return verdict_.attempt([&] { run_kernel(number); });
      if (step.action == Step::Action::ranks) return communicate(number);
      // After an error, a rank runs on without its kernels, and so has no gradients to go by.
      if (verdict_.has_failed() && updates_early(graph_[step.node])) return;
      if (step.action == Step::Action::trainer)
        return run.trainer->run_node(step.node, cursor_.ready(number).to);
      cursor_.move(number);
    });
    if (run.checks_nan) verdict_.attempt([&] { check_for_nan(schedule_, cursor_, memories, number); });
    return number;
  }

  void run_loop(int head) {
    const Id loop = schedule_.steps[head].scope;
    if (loop == graph_.pipeline.loop) return run_micro_batches(head);
    const bool is_staged = graph_.is_staged(loop);
    // Every rank makes the fullest one's passes, some of them empty, so that their collectives meet.
    const Index passes =
        (is_staged || graph_.scopes[loop].tiles ? cursor_.ranges() : fullest_).passes(graph_, loop);
    Index pass = 0;
    if (graph_.scopes[loop].tiles) verdict_.attempt([&] { pass = lanes_.run(head, cursor_); });
    if (is_staged) traffic_->receive_carries(loop);
    for (; pass < passes; ++pass) run_pass(loop, pass, head + 1, schedule_.steps[head].end);
    if (!is_staged) return;
    // What a failed stage hands on must not make the next one fail with a cause of its own.
    traffic_->send_carries(loop, verdict_.has_failed());
  }

  void run_pass(Id loop, Index pass, int first, int end) {
    cursor_.set_pass(loop, pass);
    fullest_.set_pass(graph_, loop, pass);
    run_steps(first, end);
  }

  void run_micro_batches(int head) {
    const Id loop = graph_.pipeline.loop;
    const MicroPhases phases(graph_, schedule_.storage.spans());
    const int end = schedule_.steps[head].end;
    int starts[phase_count + 1] = {head + 1, end, end, end};
    for (int number = head + 1; number < end; ++number) {
      const Step& step = schedule_.steps[number];
      if (step.action == Step::Action::loop && step.scope == phases.forward) starts[1] = step.end;
      if (step.action == Step::Action::loop && step.scope == phases.weights) starts[2] = number;
    }
    const Index stage = topology_.position(rank_).coordinate[graph_.pipeline.axis];
    const Index stages = graph_.pipeline.layers.size();
    for_each_turn(depth_in(graph_, phases.forward, stage), stages, fullest_.passes(graph_, loop),
                  [&](MicroPhase phase, Index pass) {
                    if (phase == MicroPhase::forward) traffic_->clear_lane(pass);
                    run_pass(loop, pass, starts[static_cast<int>(phase)],
                             starts[static_cast<int>(phase) + 1]);
                  });
    for (Index lane = 0; lane < stages; ++lane) traffic_->clear_lane(lane);
  }

  void reduce_gradient(int number) {
    const Step& step = schedule_.steps[number];
    Buckets* const buckets = run.trainer->buckets();
    if (buckets == nullptr) return;
    const bool is_layer = step.scope != top_scope;
    for (Id loop = graph_.scopes[step.scope].parent; is_layer && loop != top_scope;
         loop = graph_.scopes[loop].parent) {
      if (fullest_.pass(loop) + 1 <
          (graph_.is_staged(loop) ? cursor_.ranges() : fullest_).passes(graph_, loop))
        return;
    }
    buckets->mark(graph_[step.node].index(),
                  is_layer ? cursor_.ranges().start(graph_, {.scan = step.scope}) : none);
    if (schedule_.steps[number + 1].action != Step::Action::whole) buckets->send();
  }

  /// From here on, the run goes to its end.
  [[gnu::always_inline]] void stop_watching() {
    const bool is_stopped = executor_.is_stopped();
    executor_.watch({});
    if (is_stopped) verdict_.attempt(cancel);
  }

  /// No rank goes on if any has failed so far. A device's flag keeps its update from doing anything.
  void commit(Id next) {
    stop_watching();
    Queue* const queue = engine_.queue();
    if (queue == nullptr || schedule_.has_host_kernels) verdict_.reach();
    if (queue != nullptr && verdict_.has_failed())
      engine_.fill(dense_view(queue->fault_flag(), DType::i64, {}), 1);
    if (queue != nullptr && schedule_.can_fail && engine_.has_peers())
      engine_.all_reduce({1, engine_.ranks()->size()}, queue->fault_flag(), 1, DType::i64, Reduction::max);
    // Kernels follow, or collectives within each stage, which the next run may group otherwise.
    if (!writes_weights(graph_[next]) || graph_.pipeline.axis != none) verdict_.start(engine_.ranks());
    has_committed_ = true;
  }

  void communicate(int number) {
    const Step& step = schedule_.steps[number];
    const NodeRecord& node = graph_[step.node];
    const Schedule::Facts& facts = schedule_.facts[step.node];
    if (bucket_group(graph_, step.node) != none) return run.trainer->run_node(step.node, {});
    if (cursor_.discards(step) || (has_effect(node) && !run.trainer->may_have_updated())) return;
    if (traffic_ && traffic_->fetch(number)) return;
    const Cursor::Resolved& tensors = cursor_.ready(number);
    if (all_reduces(node)) return all_reduce(facts.here ? &tensors.to : nullptr, node, topology_, engine_);
    exchanger_.run(node, tensors.from, tensors.to, cursor_.adds(step.adds), tensors.scratch, facts.rounds);
  }

  const Graph& graph_;
  const Topology& topology_;
  Engine& engine_;
  Executor& executor_;
  int rank_;
  Schedule schedule_;
  Cursor cursor_;
  Stopwatch stopwatch_;
  Lanes lanes_;
  Ranges fullest_;
  Exchanger exchanger_;
  mutable Table<Result> results_;
  std::unique_ptr<Traffic> traffic_;
  Verdict verdict_;
  bool has_committed_ = false;
};

}  // namespace tgraph::detail
