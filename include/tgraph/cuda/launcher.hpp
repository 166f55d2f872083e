// A stream, with the calls of a chain that wait for its end. `Driver` is the thin layer over CUDA itself
// (cuda/driver.hpp).
#pragma once

#include <tgraph/cuda/attention.hpp>
#include <tgraph/cuda/contract.hpp>
#include <tgraph/cuda/decoding.hpp>
#include <tgraph/cuda/row_group.hpp>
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
  Launcher(Accelerator& accelerator, const Driver& driver)
      : backend_(accelerator), step_(accelerator, 1), stream_(driver) {}

  [[nodiscard]] StepBlock* step() const { return step_.device(); }

  /// With nothing left waiting.
  typename Driver::Stream& flushed() {
    if (waiting_.empty()) return stream_;
    if (const std::optional<RowGroup> group = RowGrouping::of(waiting_, rank_)) {
      issue(*group);
    } else {
      for (std::size_t k = 0; k < waiting_.size(); ++k) alone_[k](*this, waiting_[k]);
    }
    forget();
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
    const Alone alone = [](Launcher& self, const RowCall& call) {
      const Walk<> walk = walk_of(call.nest);
      self.issue(ForEach<Map<O, Out, In, Rest>>{walk.points, {walk, Tensors(call.nest)}});
    };
    constexpr int code = std::same_as<Rest, f32> && (std::same_as<Out, f32> || std::same_as<Out, bool>)
                             ? GroupedOps::code<O>
                             : none;
    submit({nest, code, O::arity}, alone);
  }

  template <class T, Reduction R, bool IsDot>
  void reduce(const Call& call) {
    const Alone alone = [](Launcher& self, const RowCall& row) {
      Reduce<T> body(row.nest, R, IsDot, row.scratch, row.scratch_bytes);
      self.issue(body);
      body.is_final = true;
      if (body.parts > 1) self.issue(body);
    };
    constexpr int code = !std::same_as<T, f32> ? none
                         : IsDot               ? GroupedOps::code<Mul>
                                               : GroupedOps::code<Identity>;
    submit({call.nest, code, IsDot ? 2 : 1, R, call.scratch, call.scratch_bytes}, alone);
  }

  template <class T>
  void generate(Nest nest, typename Generate<T>::Kind kind, T value = {}, Index stream = 0) {
    const Index first = cpu::strided::number_globally(nest);
    const Walk<> walk = walk_of(nest);
    for_each(walk.points, Generate<T>{walk, Tensors(nest), kind, step(), value, first + stream});
  }

  void set_step(std::uint64_t key, double seed) override { *step_.host() = {key, seed}; }
  void open() override {
    forget();  // of a run that threw
    rank_ = 0;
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

  void group(int rank) override {
    flushed();
    rank_ = rank;
  }

  void copy(const Nest& nest, DType dtype) override {
    with_element(dtype, [&]<class T>(T) { this->template map<Identity, T, T>(nest); });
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

  void top_k(const LineSet& lines, DType dtype, const Ranking& kept) override {
    with_element(dtype, [&]<class T>(T) {
      if constexpr (!std::same_as<T, bool>) this->launch(Largest<T>{BlockForEachLine<T>(lines), kept});
    });
  }

  void sample(const LineSet& lines, const Sampling& how, std::byte* scratch) override {
    launch(Draw{BlockForEachLine<f32>(lines), how, reinterpret_cast<f32*>(scratch)});
  }

  void put_rows(const Nest& nest, Index pitch) override {
    const Walk<> walk = walk_of(nest);
    for_each(walk.points, PutRows{walk, Tensors(nest), pitch});
  }

  void attend_back(const Nest& nest, Index reach) override {
    const AttentionProblem problem(nest, {}, 0);
    problem.features <= 64 ? launch(AttentionTiles<f32, 64, AttentionPass::output>{problem, nullptr, reach})
                           : launch(AttentionTiles<f32, widest_head(DType::f32), AttentionPass::output>{
                                 problem, nullptr, reach});
  }

  [[nodiscard]] void* stream() override { return flushed().handle(); }
  [[nodiscard]] Backend& backend() override { return backend_; }

 private:
  using Alone = void (*)(Launcher&, const RowCall&);

  template <class Body>
  void issue(const Body& body) {
    static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) + sizeof(Index) <= 4096,
                  "a kernel's arguments may take 4 KiB");
    static_assert(sizeof(typename Body::Shared) <= 99 << 10,
                  "every GPU from sm_80 on has 99 KiB of shared memory for a block");
    if (const Index blocks = body.blocks(); blocks > 0) stream_.launch(body, blocks);
  }

  void submit(const RowCall& call, Alone alone) {
    const bool waits = rank_ > 0 && call.code != none;
    if (!waits || waiting_.size() == RowGroup::most_members) flushed();
    if (!waits) return alone(*this, call);
    waiting_.push_back(call);
    alone_.push_back(alone);
  }

  void forget() {
    waiting_.clear();
    alone_.clear();
  }

  Backend& backend_;
  Mirrored<StepBlock> step_;
  typename Driver::Stream stream_;
  std::vector<RowCall> waiting_;
  std::vector<Alone> alone_;  // launches each of those by itself
  int rank_ = 0;              // of the chain that they belong to
};

}  // namespace tgraph::detail::cuda
