// Runs a planned graph on one rank: its loops, its collectives and its update. It allocates nothing.
#pragma once

#include <tgraph/comm/verdict.hpp>
#include <tgraph/run/exchange.hpp>
#include <tgraph/run/lanes.hpp>
#include <tgraph/shard/collectives.hpp>

namespace tgraph::detail {

class Interpreter {
 public:
  Interpreter(const Lowered& plan, const Store& weights, const Topology& topology, Engine& engine,
              std::pmr::memory_resource* memory)
      : graph_(plan.graph()),
        topology_(topology),
        engine_(engine),
        schedule_(plan, topology, engine, memory),
        cursor_(schedule_, plan.ranges(), weights, run_, engine),
        lanes_(plan, schedule_, weights, run_, engine.executor()),
        fullest_(plan.ranges()),
        exchanger_(graph_, cursor_.ranges(), topology, engine_) {}

  [[nodiscard]] const Memory& arena() const { return schedule_.arena; }

  /// Whether any kernel is a custom op's own.
  [[nodiscard]] bool has_host_kernels() const { return schedule_.has_host_kernels; }

  // A run is these three.

  void start(const GlobalSizes& sizes, const Run& run) {
    run_ = run;
    cursor_.ranges().reset(graph_, sizes, topology_.position(engine_.rank()));
    fullest_.reset(graph_, sizes, topology_.fullest(), Halos::largest);
    // On the host, any rank may be stopped.
    verdict_.start(schedule_.can_fail || engine_.queue() == nullptr ? engine_.ranks() : nullptr);
    engine_.executor().watch(run.stop);
    faults_are_shared_ = false;
  }

  void execute_all() { run_scope(top_scope); }

  void finish(const std::optional<Fault>& fault = {}) {
    stop_watching();
    // A custom kernel's error on the host may have used up the verdict, and the device's faults need one too.
    if (engine_.queue() != nullptr && has_host_kernels()) {
      verdict_.reach();
      verdict_.start(engine_.ranks());
    }
    if (fault) {
      verdict_.attempt([&] {
        fail("tgraph::gather: the index ", fault->index, " is out of range for a dimension of size ",
             fault->size, ".");
      });
    }
    verdict_.reach();
  }

  void reset_state() { cursor_.reset_state(); }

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
    return profile_of(graph_, laps, topology_.ranks());
  }

  /// Of the last run.
  [[nodiscard]] RawView result(int number) const { return cursor_.view_of(graph_.results[number]); }

 private:
  void run_scope(Id scope) {
    const auto run_node = [this](Id id) {
      stopwatch_.time(id, graph_[id], 1, [&] {
        execute(id);
        for (const Id exit : schedule_.steps[id].exits) cursor_.leave(exit);
      });
    };
    schedule_.walk(scope, run_node, [this](Id loop) { run_loop(loop); });
  }

  void run_loop(Id loop) {
    // Every rank makes the fullest one's passes, some of them empty, so that their collectives meet.
    Index passes = fullest_.passes(graph_, loop);
    Index pass = 0;
    if (graph_.scopes[loop].tiles) {
      passes = cursor_.ranges().passes(graph_, loop);
      verdict_.attempt([&] { pass = lanes_.run(loop, cursor_.ranges()); });
    }
    for (; pass < passes; ++pass) {
      cursor_.ranges().set_pass(graph_, loop, pass);
      fullest_.set_pass(graph_, loop, pass);
      run_scope(loop);
    }
  }

  void execute(Id id) {
    switch (graph_[id].op->role) {
      case Role::collective:
        return all_reduce(id);
      case Role::exchange:
        return exchange(id);
      case Role::refresh:
        return run_.updater->may_have_updated() ? exchange(id) : void();
      case Role::update:
        return update(id);
      case Role::compute:
        return verdict_.attempt([&] { engine_.executor().is_stopped() ? cancel() : cursor_.execute(id); });
      default:
        return cursor_.execute(id);
    }
  }

  /// From here on, the run goes to its end.
  void stop_watching() {
    const bool is_stopped = engine_.executor().is_stopped();
    engine_.executor().watch({});
    if (is_stopped) verdict_.attempt(cancel);
  }

  void update(Id id) {
    stop_watching();
    Queue* const queue = engine_.queue();
    if (queue == nullptr || has_host_kernels()) verdict_.reach();
    if (queue != nullptr && verdict_.has_failed())
      engine_.fill(dense_view(queue->fault_flag(), DType::i64, {}), 1);
    if (queue != nullptr && schedule_.can_fail && engine_.has_peers() &&
        !std::exchange(faults_are_shared_, true))
      engine_.all_reduce({1, engine_.ranks()->size()}, queue->fault_flag(), 1, DType::i64, Reduction::max);
    run_.updater->update(graph_[id].attrs.as<InGroup>().group,
                         outcome_of(graph_, [this](int number) { return result(number); }));
  }

  void all_reduce(Id id) const {
    const NodeRecord& node = graph_[id];
    const bool here = schedule_.steps[id].here;
    if (const int group = bucket_group(graph_, id); group != none) {
      if (run_.updater->is_last())
        run_.updater->all_reduce(group, group_along(topology_, node.attrs.as<Movement>().axis), here);
      return;
    }
    if (here && !schedule_.storage[id].hosts) cursor_.hand_over(id, 0, false);
    const RawView view = cursor_.view_of(id);
    detail::all_reduce(here ? &view : nullptr, node, topology_, engine_);
  }

  void exchange(Id id) {
    if (cursor_.discards(id)) return;
    const NodeRecord& node = graph_[id];
    const bool sends = topology_.holds(graph_.dists[node.attrs.as<Movement>().from].mesh, engine_.rank());
    exchanger_.run(node, sends ? cursor_.view_of(node.in[0]) : RawView{},
                   schedule_.steps[id].here ? cursor_.view_of(id) : RawView{}, cursor_.adds(id),
                   schedule_.address(schedule_.steps[id].scratch), schedule_.steps[id].rounds);
  }

  const Graph& graph_;
  const Topology& topology_;
  Engine& engine_;
  Run run_;
  Schedule schedule_;
  Cursor cursor_;
  Stopwatch stopwatch_;
  Lanes lanes_;
  Ranges fullest_;
  Exchanger exchanger_;
  bool faults_are_shared_ = false;
  Verdict verdict_;
};

}  // namespace tgraph::detail
