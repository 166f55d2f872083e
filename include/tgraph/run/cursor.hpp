// One thread's place in a run: the sizes, the loops' passes, and each step resolved for them, down to the
// last stride. A step stays resolved until its sizes change, so running it takes only a few addresses.
#pragma once

#include <cstring>
#include <memory>
#include <tgraph/run/chain_step.hpp>
#include <tgraph/run/kernel_states.hpp>
#include <tgraph/run/places.hpp>
#include <tgraph/tensor/engine.hpp>
#include <tgraph/tensor/store.hpp>
#include <vector>

namespace tgraph::detail {

class Buckets;

/// The optimizer's side of a run.
class TrainerSteps {
 public:
  /// Of a node that the trainer makes, or that all-reduces a bucket. An early update gets its gradient.
  virtual void run_node(Id id, const RawView& value) = 0;
  /// At the commit. Returns whether the step updates, and so needs that pass.
  virtual bool begin_second_pass() = 0;
  [[nodiscard]] virtual bool may_have_updated() const = 0;
  /// Null unless this run reduces gradients during its backward pass.
  [[nodiscard]] virtual Buckets* buckets() = 0;

 protected:
  TrainerSteps() = default;
  TrainerSteps(const TrainerSteps&) = default;
  TrainerSteps& operator=(const TrainerSteps&) = default;
  ~TrainerSteps() = default;
};

/// What one run is given, besides memory.
struct Run {
  KernelStates* states = nullptr;
  Index place = 0;           // tells its calls from those of other runs that keep state there
  Allocator allocator = {};  // for a kernel that sizes its output
  std::uint64_t key = 0;     // of its random numbers
  TrainerSteps* trainer = nullptr;
  bool adds = false;      // to the gradients
  bool discards = false;  // leaves them alone
  bool checks_nan = false;
};

class Cursor {
 public:
  /// A step that is ready to run.
  class Resolved final : public NodeCall::Locator {
   public:
    RawView from, to;
    std::byte* scratch = nullptr;
    const Blocks* blocks = nullptr;  // of the one operand that may be quantized

   private:
    friend class Cursor;

    struct Pointer {
      void* field = nullptr;
      int memory = 0;
      Index offset = 0, pace = 0;
    };

    RawView locate(Id value, void* field) override {
      return pin(value == node_ ? places_->at_window(places_->of(value), value) : places_->of(value), field);
    }

    RawView pin(const Place& place, void* field) {
      pointers_[pinned_++] = {field, place.memory, place.offset, place.pace};
      return place.view;
    }

    std::uint64_t epoch_ = 0;
    Index pass_ = 0;  // of its scope, when it was resolved
    Table<Pointer> pointers_;
    int pinned_ = 0;         // of them
    int moving_ = 0;         // the first of those, whose memories may move from run to run
    Index few_bytes_ = 0;    // of a small copy or a fill with zeros, if they are one run on the host
    bool is_fixed_ = false;  // its call changes only in the addresses of the memories

    const Kernel* kernel_ = nullptr;  // is chosen when it first runs
    Kernel::Run run_ = nullptr;
    std::unique_ptr<NodeCall> call_;
    std::unique_ptr<ChainStep> chain_;
    Id node_ = none;
    const Places* places_ = nullptr;  // while it is being resolved
  };

  /// With a `lane`, it is one worker's in the tile loops.
  Cursor(const Schedule& schedule, const Memories& memories, const Ranges& ranges, const Run& run,
         Engine& engine, int rank, int lane = none)
      : schedule_(schedule),
        graph_(schedule.graph),
        memories_(memories),
        run_(run),
        engine_(engine),
        ranges_(ranges),
        lane_(lane),
        epochs_(graph_.scopes.size(), clock_),
        last_passes_(graph_.scopes.size()),
        resolved_(std::make_unique<Resolved[]>(static_cast<std::size_t>(schedule.steps.size()))) {
    for (int number = 0; number < schedule.steps.size(); ++number) {
      const Step& step = schedule.steps[number];
      if (step.node == none || (lane != none && graph_.tile_loop(step.scope) == none)) continue;
      Resolved& resolved = at(number);
      const NodeRecord& node = graph_[resolved.node_ = step.node];
      resolved.pointers_ = Table<Resolved::Pointer>(
          step.action == Step::Action::kernel ? node.in.size() + node.op->results + 2 : 3);
      if (step.action != Step::Action::kernel) continue;
      resolved.call_ = std::make_unique<NodeCall>(graph_, ranges_, step.node, rank);
      resolved.call_->call.executor = &engine.executor();
      resolved.call_->call.queue = engine.queue();
      if (step.chain == none) continue;
      resolved.chain_ = std::make_unique<ChainStep>(schedule, schedule.storage.chains().all()[step.chain]);
      resolved.call_->call.state = &resolved.chain_->call;
      resolved.pointers_ = Table<Resolved::Pointer>(resolved.pointers_.size() + resolved.chain_->tensors());
    }
  }

  [[nodiscard]] const Ranges& ranges() const { return ranges_; }

  /// For changing them, or the layout of a memory. No step is resolved after that.
  Ranges& reopen() {
    epochs_[top_scope] = ++clock_;
    return ranges_;
  }

  /// It changes whenever they may have.
  [[nodiscard]] std::uint64_t epoch() const { return epochs_[top_scope]; }

  /// Resolves the steps that stay so from run to run: all but those in chunk loops and in nested scans.
  void resolve_all() {
    for (int number = 0; number < schedule_.steps.size(); ++number) {
      const Step& step = schedule_.steps[number];
      if (step.action != Step::Action::loop) {
        if (step.action != Step::Action::commit && step.action != Step::Action::whole)
          resolve(step, at(number));
      } else if (is_outer_scan(step.scope)) {
        set_pass(step.scope, 0);
      } else {
        number = step.end - 1;
      }
    }
  }

  /// The passes of a scan come in order, from 0. They differ only in addresses, which move by equal paces.
  void set_pass(Id loop, Index pass) {
    ranges_.set_pass(graph_, loop, pass);
    const Id parent = graph_.scopes[loop].parent;
    if (graph_.scopes[loop].chunk == 0) {
      const bool keeps_still = parent == top_scope || graph_.scopes[parent].chunk != 0;
      if (pass == 0) epochs_[loop] = keeps_still ? epochs_[parent] : ++clock_;
      return;
    }
    // A lane often takes the pass that it took in the last run.
    const std::pair now(epochs_[top_scope], pass);
    if (std::exchange(last_passes_[loop], now) != now || parent != top_scope) epochs_[loop] = ++clock_;
  }

  /// The call of a step that runs a kernel.
  const Call& call_of(int number) { return ready(number).call_->call; }

  /// With the pace of `scan`.
  [[nodiscard]] Place place_of(Id id, Id scan = top_scope) const {
    return Places(schedule_, memories_, ranges_, scan).of(id);
  }

  /// Whether the step would write to the gradients, in a run that has to leave them alone.
  [[nodiscard]] bool discards(const Step& step) const { return step.is_gradient && run_.discards; }

  [[nodiscard]] bool adds(Adding adding) const {
    for (; !adding.always && adding.decides != none; adding = schedule_.facts[adding.decides].adds) {
      const NodeRecord& sink = graph_[adding.decides];
      if (is_gradient(sink) ? run_.adds : ranges_.pass(sink.at.loop) > 0) return true;
    }
    return adding.always;
  }

  [[gnu::always_inline]] Resolved& ready(int number) {
    const Step& step = schedule_.steps[number];
    Resolved& resolved = at(number);
    if (resolved.epoch_ != epochs_[step.scope]) resolve(step, resolved);
    point(resolved, ranges_.pass(step.scope) - resolved.pass_, resolved.pinned_);
    return resolved;
  }

  /// Of a step that runs one. Throws if none fits.
  const Kernel& kernel_of(int number) { return choose(schedule_.steps[number], ready(number)); }

  [[gnu::always_inline]] void run_kernel(int number) {
    const Resolved& resolved = at(number);
    if (!resolved.is_fixed_ || resolved.epoch_ != epochs_[top_scope]) return choose_and_run(number);
    point(resolved, 0, resolved.moving_);
    resolved.run_(resolved.call_->call);
  }

  /// A step that copies or fills.
  [[gnu::always_inline]] void move(int number) {
    const Resolved& resolved = at(number);
    if (!resolved.is_fixed_ || resolved.epoch_ != epochs_[top_scope]) return ready_and_move(number);
    point(resolved, 0, resolved.moving_);
    move_few(schedule_.steps[number], resolved);
  }

 private:
  [[nodiscard]] Resolved& at(int number) const { return resolved_[static_cast<std::size_t>(number)]; }

  [[nodiscard]] bool is_outer_scan(Id loop) const {
    return graph_.scopes[loop].chunk == 0 && graph_.scopes[loop].parent == top_scope;
  }

  /// At that many passes after the one that it was resolved in.
  [[gnu::always_inline]] void point(const Resolved& resolved, Index passes, int count) const {
    std::byte* const* const bases = memories_.addresses.begin();
    for (const Resolved::Pointer& pointer :
         std::span(resolved.pointers_.begin(), static_cast<std::size_t>(count))) {
      std::byte* const address = offset_from(bases[pointer.memory], pointer.offset + passes * pointer.pace);
      std::memcpy(pointer.field, static_cast<const void*>(&address), sizeof address);
    }
  }

  [[gnu::noinline]] void choose_and_run(int number) {
    const Step& step = schedule_.steps[number];
    if (discards(step)) return;
    Resolved& resolved = ready(number);
    if (step.chain != none) return run_chain(step, resolved);
    const Kernel& kernel = choose(step, resolved);
    Call& call = resolved.call_->call;
    if (call.named != nullptr) return run_named(step.node, kernel, call);
    if (call.stream != none) call.key = random_bits(run_.key, static_cast<std::uint64_t>(call.stream));
    resolved.is_fixed_ = step.scope == top_scope && step.adds.decides == none && call.stream == none;
    resolved.run_(call);
  }

  [[gnu::noinline]] void ready_and_move(int number) {
    const Step& step = schedule_.steps[number];
    if (discards(step)) return;
    Resolved& resolved = ready(number);
    const bool accumulate = adds(step.adds);
    if (resolved.few_bytes_ > 0 && !accumulate) {
      resolved.is_fixed_ = step.scope == top_scope && step.adds.decides == none && !step.is_gradient;
      return move_few(step, resolved);
    }
    if (step.action != Step::Action::fill)
      return engine_.copy(resolved.from, resolved.to, accumulate, resolved.blocks);
    if (!accumulate) engine_.fill(resolved.to, step.value);
  }

  [[gnu::always_inline]] static void move_few(const Step& step, const Resolved& resolved) {
    const auto bytes = static_cast<std::size_t>(resolved.few_bytes_);
    step.action == Step::Action::fill ? std::memset(resolved.to.data, 0, bytes)
                                      : std::memmove(resolved.to.data, resolved.from.data, bytes);
  }

  void run_chain(const Step& step, Resolved& resolved) const {
    resolved.chain_->deliver([this](Adding adding) { return adds(adding); }, run_.discards);
    if (is_product(graph_[step.node]))
      return resolved.chain_->run_after(choose(step, resolved), resolved.call_->call);
    resolved.kernel_ = &ChainStep::kernel;
    resolved.run_ = ChainStep::kernel.run;
    resolved.is_fixed_ = step.scope == top_scope && resolved.chain_->is_fixed();
    resolved.chain_->call.run(engine_.executor());
  }

  const Kernel& choose(const Step& step, Resolved& resolved) const {
    Call& call = resolved.call_->call;
    const bool accumulate = adds(step.adds);
    if (resolved.kernel_ == nullptr || accumulate != call.nest.accumulate) {
      resolved.kernel_ = nullptr;
      call.nest.accumulate = accumulate;
      const Kernel& kernel = *(resolved.kernel_ = &checked_choice(step.node, call));
      resolved.run_ = kernel.prepare == nullptr ? kernel.run : kernel.prepare(call);
    }
    return *resolved.kernel_;
  }

  [[nodiscard, gnu::noinline]] const Kernel& checked_choice(Id id, const Call& call) const {
    const Kernel& kernel = schedule_.footprint.kernels(id).choose(call);
    if (call.named == nullptr || kernel.scratch == nullptr) return kernel;
    if (const Index asked = kernel.scratch(call, call.executor->workers()); asked > call.scratch_bytes) {
      fail("tgraph: the kernel of ", graph_[id].op->name, " asks for ", asked,
           " bytes of scratch, but asked for at most ", call.scratch_bytes,
           " when the program was planned. Make scratch_bytes enough for any strides, rank and smaller "
           "sizes.");
    }
    return kernel;
  }

  [[gnu::noinline]] void resolve(const Step& step, Resolved& resolved) const {
    const Places places(schedule_, memories_, ranges_, step.scope, std::max(lane_, 0));
    const Id id = step.node;
    const NodeRecord& node = graph_[id];
    const Schedule::Facts& facts = schedule_.facts[id];
    const Block& scratch = lane_ == none ? facts.scratch : facts.lane_scratch;
    resolved.pinned_ = 0;
    resolved.is_fixed_ = false;
    const auto pin = [&](RawView& view, const Place& place) {
      view = resolved.pin(place, static_cast<void*>(&view.data));
    };
    switch (step.action) {
      case Step::Action::kernel: {
        Call& call = resolved.call_->call;
        resolved.kernel_ = nullptr;
        resolved.places_ = &places;
        if (step.chain != none) resolved.chain_->describe(ranges_, resolved);
        if (step.chain == none || is_product(node)) resolved.call_->describe(facts.rule, resolved);
        if (facts.addend != none) resolved.call_->add_addend(facts.rule, facts.addend, resolved);
        resolved.places_ = nullptr;
        call.scratch_bytes = scratch.bytes;
        if (scratch.bytes > 0) resolved.pin(places.of(scratch), static_cast<void*>(&call.scratch));
        break;
      }
      case Step::Action::copy: {
        const auto [from, to] = places.of_copy(id, step.operand);
        pin(resolved.from, from);
        pin(resolved.to, to);

        break;
      }
      default:
        if (step.action == Step::Action::start || exchanges(node))
          pin(resolved.from, places.of(graph_[maker_of(graph_, id)].in[step.operand]));
        if (scratch.bytes > 0) resolved.pin(places.of(scratch), static_cast<void*>(&resolved.scratch));
        pin(resolved.to, places.of(updates_early(node) ? node.in[0] : id));
    }
    Resolved::Pointer* const first = resolved.pointers_.begin();
    for (const Resolved::Pointer& pointer : std::span(first, first + resolved.pinned_)) {
      if (const Blocks* blocks = memories_.layouts[pointer.memory].blocks) resolved.blocks = blocks;
    }
    if (step.action == Step::Action::kernel) resolved.call_->call.nest.blocks = resolved.blocks;
    const auto moves = [this](const Resolved::Pointer& pointer) { return pointer.memory < memories_.moving; };
    resolved.moving_ = static_cast<int>(std::partition(first, first + resolved.pinned_, moves) - first);
    if (step.action != Step::Action::kernel && step.action != Step::Action::ranks &&
        step.action != Step::Action::trainer)
      resolved.few_bytes_ = few_bytes(step, resolved);
    resolved.epoch_ = epochs_[step.scope];
    resolved.pass_ = ranges_.pass(step.scope);
  }

  [[nodiscard]] Index few_bytes(const Step& step, const Resolved& resolved) const {
    const RawView& to = resolved.to;
    const Extents dense = dense_view(nullptr, to.dtype, to.sizes).strides;
    const auto is_dense = [&](const RawView& view) {
      for (int p = 0; p < dense.size(); ++p) {
        if (to.sizes[p] > 1 && view.strides[p] != dense[p]) return false;
      }
      return view.dtype == to.dtype;
    };
    const bool suits = step.action == Step::Action::fill
                           ? step.value == 0
                           : resolved.from.sizes == to.sizes && is_dense(resolved.from);
    return suits && is_dense(to) && engine_.queue() == nullptr && to.count() <= cpu::strided::small_work
               ? to.count() * size_of(to.dtype)
               : 0;
  }

  void run_named(Id id, const Kernel& kernel, Call& call) {
    call.named->allocator = run_.allocator;
    // A user's kernel may count on all of its tasks.
    const StopToken stop = engine_.executor().watch({});
    if (kernel.make_state != nullptr) call.state = state_of(id, kernel, call);
    kernel.run(call);
    engine_.executor().watch(stop);
    if (call.named->allocator.resize != nullptr)
      fail("tgraph: the kernel of ", graph_[id].op->name, " did not call resize_output.");
  }

  void* state_of(Id id, const Kernel& kernel, const Call& call) const {
    const NodeRecord& node = graph_[id];
    for (int i = 0, number = 0; i < node.in.size(); ++i) {
      const NodeRecord& source = graph_[owner_of(graph_, node.in[i])];
      const int memory = is_input(source)       ? source.index()
                         : is_parameter(source) ? memories_.parameter(source.index())
                                                : none;
      const bool is_changed = node.op->updated(number) == i;
      const Store* weights = memory == none || is_changed ? nullptr : memories_.layouts[memory].weights;
      call.named->inputs[static_cast<std::size_t>(i)].stamp = weights == nullptr ? 0 : weights->stamp();
      number += is_changed ? 1 : 0;
    }
    Index layer = 0;
    for (Id scan = node.scope; scan != top_scope; scan = graph_.scopes[scan].parent) {
      if (graph_.scopes[scan].chunk == 0) layer = layer * ranges_.passes(graph_, scan) + ranges_.pass(scan);
    }
    return run_.states->get(kernel, call, {schedule_.facts[id].number, run_.place + layer});
  }

  const Schedule& schedule_;
  const Graph& graph_;
  const Memories& memories_;
  const Run& run_;
  Engine& engine_;
  Ranges ranges_;
  int lane_;
  std::uint64_t clock_ = 1;
  Table<std::uint64_t>
      epochs_;  // by scope: when its sizes and places last changed, but for its own scan's paces
  Table<std::pair<std::uint64_t, Index>> last_passes_;  // by chunk loop, each with the epoch of its run
  std::unique_ptr<Resolved[]> resolved_;                // by step
};

}  // namespace tgraph::detail
