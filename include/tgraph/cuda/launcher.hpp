// A stream, with the calls that wait to be fused. `Driver` is the thin layer over CUDA itself
// (cuda/driver.hpp).
#pragma once

#include <tgraph/cuda/contract.hpp>
#include <tgraph/cuda/elementwise.hpp>
#include <tgraph/cuda/formula.hpp>
#include <tgraph/cuda/row_source.hpp>
#include <tgraph/device/accelerator.hpp>
#include <vector>

namespace tgraph::detail::cuda {

/// The same `T`s on the device and in pinned memory.
template <class T>
class Mirrored {
 public:
  Mirrored(Accelerator& accelerator, Index count)
      : bytes_(count * Index{sizeof(T)}),
        host_(accelerator.allocate(bytes_, true, "a kernel's settings")),
        device_(accelerator.allocate(bytes_, false, "a kernel's settings")) {}

  [[nodiscard]] T* host() const { return static_cast<T*>(host_.get()); }
  [[nodiscard]] T* device() const { return static_cast<T*>(device_.get()); }
  void upload(Queue& queue) const { queue.transfer(device(), host(), bytes_); }
  void download(Queue& queue) const { queue.transfer(host(), device(), bytes_); }

 private:
  Index bytes_;
  std::shared_ptr<void> host_, device_;
};

template <class Driver>
class Launcher : public Queue {
 public:
  /// Calls are fused around one with at least `least_fused` points.
  Launcher(Accelerator& accelerator, const Driver& driver, Index least_fused)
      : accelerator_(accelerator), step_(accelerator, 1), stream_(driver), least_fused_(least_fused) {}

  [[nodiscard]] StepBlock* step() const { return step_.device(); }

  /// With nothing left waiting.
  typename Driver::Stream& flushed() {
    // Taken first, so that calls which threw are not made again.
    const WaitingCalls calls = std::exchange(waiting_, {});
    RowGrouping(calls.all(), least_fused_, [this](const RowGroup& group) { fuse(group); }).run();
    return stream_;
  }

  template <class Body>
  void launch(const Body& body) {
    flushed();
    issue(body);
  }

  template <class Work>
  void for_each(Index count, const Work& work) {
    launch(ForEach<Work>{count, work});
  }

  template <class O, class Out, class In, class Rest = In>
  void map(const Nest& nest) {
    const Walk<> walk = walk_of(nest);
    WaitingCall call = waiting<Out, In, Rest>(
        nest, O::arity, ForEach<Map<O, Out, In, Rest>>{walk.points, {walk, Tensors(nest)}});
    if constexpr (std::derived_from<O, Op> && fuses<Out> && fuses<In>) call.formula = &formula_of<O>();
    submit(std::move(call));
  }

  template <class T, Reduction R, bool IsDot>
  void reduce(const Call& given) {
    const Reduce<T> body(given.nest, R, IsDot, given.scratch, given.scratch_bytes);
    WaitingCall call = waiting<T, T, T>(given.nest, IsDot ? 2 : 1, body);
    if (body.parts > 1) {
      call.scratch = {given.scratch, given.scratch_bytes};
      call.alone = [this, first = body] {
        Reduce<T> second = first;
        second.is_final = true;
        issue(first);
        issue(second);
      };
    }
    call.reduction = R;
    if constexpr (std::same_as<T, f32>) call.formula = IsDot ? &formula_of<Mul>() : &formula_of<Copy>();
    submit(std::move(call));
  }

  template <class T>
  void generate(const Nest& nest, typename Generate<T>::Kind kind, T value = {}, Index stream = 0) {
    using Kind = typename Generate<T>::Kind;
    Nest numbered = nest;
    const Index first = cpu::strided::number_globally(numbered);
    const Walk<> walk = walk_of(numbered);
    const bool draws = kind == Kind::uniform;
    WaitingCall call = waiting<T, i64, i64>(
        nest, draws ? 1 : 0,
        ForEach<Generate<T>>{walk.points, {walk, Tensors(nest), kind, step(), value, first + stream}});
    if (std::same_as<T, f32> && (draws || kind == Kind::constant)) {
      call.formula = &formula_of<Copy>();
      call.kind = draws ? WaitingCall::Kind::uniform : WaitingCall::Kind::constant;
      call.value = static_cast<f32>(value);
      call.first = first;
      for (int f = 0; draws && f < nest.loops.size(); ++f) call.nest.loops[f].in[1] = numbered.loops[f].in[0];
    }
    submit(std::move(call));
  }

  template <class T>
  void look_up(const Nest& nest, int indexed, bool scatters) {
    const Loop& along = nest.loops[indexed];
    const Lookup lookup{along.range, scatters ? along.out : along.in[0], step()};
    const Walk<> kept(Axes(
        nest, [&](const Loop& loop) { return &loop != &along && (!scatters || loop.out != 0); },
        cpu::strided::by_output));
    if (!scatters)
      return submit(
          waiting<T, T, i64>(nest, 2, ForEach<GatherRows<T>>{kept.points, {kept, Tensors(nest), lookup}}));
    if constexpr (std::floating_point<T>) {
      const Walk<> terms(Axes(
          nest, [&](const Loop& loop) { return &loop != &along && loop.out == 0; }, ReducedAxes::by_input));
      WaitingCall call = waiting<T, T, i64>(nest, 2, ScatterRows<T>(kept, terms, Tensors(nest), lookup));
      call.nest.accumulate = true;
      call.kind = WaitingCall::Kind::scatter;
      call.indexed = indexed;
      if (std::same_as<T, f32>) call.formula = &formula_of<Copy>();
      submit(std::move(call));
    }
  }

  void discard(const void* data, Index bytes) override { waiting_.discard({data, bytes}); }

  void set_step(std::uint64_t key, double seed) override { *step_.host() = {key, seed}; }
  void open() override {
    waiting_.clear();  // of a run that threw
    step_.upload(*this);
  }
  void close() override { step_.download(*this); }
  void wait() override { flushed().wait(); }

  [[nodiscard]] std::optional<Fault> fault() const override {
    const StepBlock& step = *step_.host();
    return step.bad_size < 0 ? std::nullopt : std::optional(Fault{step.bad_index, step.bad_size});
  }
  [[nodiscard]] void* fault_flag() override { return &step()->has_fault; }

  std::function<void()> record(const std::function<void()>& work) override {
    return flushed().record([&] {
      work();
      flushed();
    });
  }

  void transfer(void* to, const void* from, Index bytes) override {
    if (bytes > 0) flushed().transfer(to, from, bytes);
  }

  void copy(const Nest& nest, DType dtype) override {
    with_element(dtype, [&]<class T>(T) { this->template map<Copy, T, T>(nest); });
  }

  void fill(const Nest& nest, DType dtype, std::optional<double> value) override {
    with_element(dtype, [&]<class T>(T) {
      this->generate(nest, value ? Generate<T>::Kind::constant : Generate<T>::Kind::seed,
                     static_cast<T>(value.value_or(0)));
    });
  }

  void combine(void* total, const void* share, Index count, DType dtype, Reduction reduction,
               int ranks) override {
    with_element(dtype, [&]<class T>(T) {
      this->for_each(count,
                     Combine<T>{static_cast<T*>(total), static_cast<const T*>(share), reduction, ranks});
    });
  }

  [[nodiscard]] void* stream() override { return flushed().handle(); }

 private:
  template <class T>
  static constexpr bool fuses = std::same_as<T, f32> || std::same_as<T, bool>;
  static constexpr std::size_t most_waiting = 192;
  static constexpr Index most_shares = Index{1} << 22;

  template <class Body>
  void issue(const Body& body) {
    static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) + sizeof(Index) <= 4096,
                  "a kernel's arguments may take 4 KiB");
    static_assert(sizeof(typename Body::Shared) <= 99 << 10,
                  "every GPU from sm_80 on has 99 KiB of shared memory for a block");
    if (const Index blocks = body.blocks(); blocks > 0) stream_.launch(body, blocks);
  }

  /// `Rest` is the type of the operands after the first.
  template <class Out, class In, class Rest>
  WaitingCall waiting(Nest nest, int inputs, const auto& body) {
    for (int k = 0; k <= max_operands; ++k) {
      if (!is_narrow(nest.stored[k]))
        nest.stored[k] = k == max_operands ? dtype_of<Out> : k == 0 ? dtype_of<In> : dtype_of<Rest>;
    }
    return {nest, inputs, [this, body] { issue(body); }};
  }

  void submit(WaitingCall call) {
    if (waiting_.all().size() == most_waiting) flushed();
    waiting_.add(std::move(call));
  }

  void fuse(const RowGroup& group) {
    const RowTiling tiling(group);
    RowSource source(group, tiling);
    const auto& kernel = stream_.compile(source.code, tiling.threads());
    ColumnTotals totals{nullptr, std::min(ceil_div(group.rows, tiling.slots), INT32_MAX / tiling.tiles),
                        group.columns};
    for (const RowMember& member : group.members) {
      if (member.result != RowMember::Result::over_rows) continue;
      totals.totals[totals.sums++] = {member.is_stored ? member.call->nest.out : nullptr, member.out.type,
                                      member.out.step, member.call->nest.accumulate};
    }
    if (totals.sums > 0) {
      if (!shares_) shares_ = accelerator_.allocate(most_shares * Index{sizeof(f32)}, false, "partial sums");
      totals.shares = static_cast<f32*>(shares_.get());
      totals.stripes = std::min({totals.stripes, std::max<Index>(1, kernel.resident / tiling.tiles),
                                 most_shares / totals.sums / group.columns});
    }
    source.words[RowSource::stripes] = totals.stripes;
    source.words[RowSource::shares] = reinterpret_cast<std::intptr_t>(totals.shares);
    source.words[RowSource::step_block] = reinterpret_cast<std::intptr_t>(step());
    stream_.launch(kernel, totals.stripes * tiling.tiles, source.words);
    issue(totals);
  }

  Accelerator& accelerator_;
  Mirrored<StepBlock> step_;
  typename Driver::Stream stream_;
  Index least_fused_;
  WaitingCalls waiting_;
  std::shared_ptr<void> shares_;
};

}  // namespace tgraph::detail::cuda
