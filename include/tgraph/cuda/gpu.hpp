// The Accelerator that a driver and the kernels make together.
#pragma once

#include <map>
#include <tgraph/cuda/kernels.hpp>
#include <tgraph/cuda/sweep.hpp>
#include <tgraph/optim/rules.hpp>
#include <typeindex>

namespace tgraph::detail::cuda {

/// A rule's type, for one element type.
template <class Driver>
struct RuleKernels {
  Index settings_bytes;
  void (*settle)(void* settings, const SweepStep& step, Index lag);
  void (*launch)(Launcher<Driver>&, const SweepBuffers&);

  template <class T, class Rule>
  static RuleKernels of() {
    using Settings = SweepSettings<T, Rule>;
    static_assert(std::is_trivially_copy_constructible_v<Settings>,
                  "tgraph::cuda: a rule and its update must be plain data.");
    return {
        sizeof(Settings),
        [](void* settings, const SweepStep& step, Index lag) {
          Rule rule = std::any_cast<const Rule&>(*step.rule);
          rule.lr *= step.rate_scale;
          const Index own = step.step - lag;
          new (settings) Settings{rule.template at_step<T>(own, false), rule.template at_step<T>(own, true),
                                  rule, step.so_far, step.clip};
        },
        [](Launcher<Driver>& queue, const SweepBuffers& buffers) { queue.launch(Sweep<T, Rule>{buffers}); }};
  }
};

template <class Driver>
class Pieces final : public DeviceSegments {
 public:
  Pieces(Accelerator& accelerator, Launcher<Driver>& queue, const Segments& segments,
         const RuleKernels<Driver>* rule, std::size_t tensors, std::span<const int> uncounted)
      : queue_(queue),
        rule_(rule),
        stored_(segments.stored()),
        stride_(segments.stride()),
        tensors_(static_cast<Index>(tensors)) {
    std::vector<Segment> pieces;
    std::vector<PieceRun> runs(tensors + 1);  // of each tensor, and then of all
    for (Segment rest : segments.all()) {
      const auto lag = std::ranges::find(lags_, rest.lag) - lags_.begin();
      if (lag == std::ssize(lags_)) lags_.push_back(rest.lag);
      rest.lag = lag;
      PieceRun& run = runs[static_cast<std::size_t>(rest.tensor)];
      if (run.end == 0) run.first = std::ssize(pieces);
      for (; rest.count > 0; rest = segments.rest_of(rest, pieces.back().count))
        pieces.emplace_back(rest).count = std::min(rest.count, piece_size);
      run.end = std::ssize(pieces);
    }
    for (const int tensor : uncounted) runs[static_cast<std::size_t>(tensor)] = {};
    runs.back() = {0, count_ = std::ssize(pieces)};
    const auto uploaded = [&](const auto& table) {
      const auto bytes = static_cast<Index>(std::span(table).size_bytes());
      std::shared_ptr<void> copy = accelerator.allocate(bytes, false, "the optimizer's tables");
      accelerator.transfer(copy.get(), table.data(), bytes);
      return copy;
    };
    pieces_ = uploaded(pieces);
    runs_ = uploaded(runs);
    sums_ =
        accelerator.allocate(2 * (count_ + tensors_) * Index{sizeof(double)}, false, "the optimizer's sums");
    if (rule != nullptr) settings_.emplace(accelerator, rule->settings_bytes * std::ssize(lags_));
  }

  void square_norm(double* out) override {
    stored_ == DType::f64 ? queue_.launch(PieceNorms<f64>{pieces(), count_, sums()})
                          : queue_.launch(PieceNorms<f32>{pieces(), count_, sums()});
    queue_.launch(RunTotals{runs() + tensors_, 1, 1, sums(), out});
  }

  void reconcile() override { queue_.for_each(count_ * piece_size, Reconcile{pieces(), stored_}); }

  void set_step(const SweepStep& step) override {
    std::byte* settings = settings_->host();
    for (const Index lag : lags_)
      rule_->settle(std::exchange(settings, settings + rule_->settings_bytes), step, lag);
  }

  double* measure(const BatchOutcome& outcome) override {
    sweep(outcome, sums());
    queue_.launch(RunTotals{runs(), tensors_, 2, sums(), totals()});
    return totals();
  }

  void update(const BatchOutcome& outcome) override { sweep(outcome, nullptr); }

 private:
  [[nodiscard]] const Segment* pieces() const { return static_cast<const Segment*>(pieces_.get()); }
  [[nodiscard]] const PieceRun* runs() const { return static_cast<const PieceRun*>(runs_.get()); }
  [[nodiscard]] double* sums() const { return static_cast<double*>(sums_.get()); }
  [[nodiscard]] double* totals() const { return sums() + 2 * count_; }

  void sweep(const BatchOutcome& outcome, double* measured) {
    settings_->upload(queue_);
    rule_->launch(queue_, {pieces(), count_, stride_, stored_, settings_->device(), queue_.step(), outcome,
                           measured, totals()});
  }

  Launcher<Driver>& queue_;
  const RuleKernels<Driver>* rule_;
  DType stored_;
  Index stride_, tensors_, count_ = 0;
  std::vector<Index> lags_;
  std::shared_ptr<void> pieces_, runs_, sums_;
  std::optional<Mirrored<std::byte>> settings_;
};

template <class Driver>
class Gpu final : public Accelerator {
 public:
  Gpu(Driver driver, Products products)
      : driver_(std::move(driver)), kernels_(KernelsFor<Driver>::built_in(products)) {
    add<Sgd, Momentum, Adam, AdamW, AmsGrad, RmsProp, Adagrad, Lion, Lamb>();
  }

  /// Update rules, and the scalar functions of pointwise ops.
  template <class... Extras>
  void add() {
    (add_one(std::type_identity<Extras>{}), ...);
  }

  [[nodiscard]] std::string name() const override { return driver_.name(); }
  [[nodiscard]] Kernels kernels() const override { return kernels_; }

  std::shared_ptr<void> allocate(Index bytes, bool pinned, std::string_view purpose) override {
    return driver_.allocate(std::max<Index>(bytes, 1), pinned, purpose);
  }

  void transfer(void* to, const void* from, Index bytes) override {
    if (bytes > 0) driver_.transfer(to, from, bytes);
  }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<WithRules>(*this); }

 private:
  struct WithRules final : Launcher<Driver> {
    explicit WithRules(Gpu& of) : Launcher<Driver>(of, of.driver_), gpu(of) {}

    std::unique_ptr<DeviceSegments> prepare(const Segments& segments, const std::any* rule,
                                            std::size_t tensors, std::span<const int> uncounted) override {
      const auto found =
          rule == nullptr ? gpu.rules_.end() : gpu.rules_.find({rule->type(), segments.dtype()});
      if (rule != nullptr && found == gpu.rules_.end())
        fail("tgraph::bind: an update rule has no CUDA kernel. Name it in tgraph::cuda::open<Rule>().");
      return std::make_unique<Pieces<Driver>>(gpu, *this, segments,
                                              rule == nullptr ? nullptr : &found->second, tensors, uncounted);
    }

    Gpu& gpu;
  };

  template <class Extra>
  void add_one(std::type_identity<Extra> /*extra*/) {
    if constexpr (UpdateRule<Extra>) {
      rules_.insert({{typeid(Extra), DType::f32}, RuleKernels<Driver>::template of<f32, Extra>()});
      rules_.insert({{typeid(Extra), DType::f64}, RuleKernels<Driver>::template of<f64, Extra>()});
    } else {
      kernels_.push_back(KernelsFor<Driver>::template pointwise<Extra, f32>());
      kernels_.push_back(KernelsFor<Driver>::template pointwise<Extra, f64>());
    }
  }

  Driver driver_;
  std::vector<Kernel> kernels_;
  std::map<std::pair<std::type_index, DType>, RuleKernels<Driver>> rules_;
};

}  // namespace tgraph::detail::cuda
