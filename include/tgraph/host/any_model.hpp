// Handles to a model that is compiled in another source file, by `erase`. This header needs only the standard
// library, so the rest of an application compiles quickly.
#pragma once

#include <cstddef>
#include <tgraph/bind/plan.hpp>
#include <tgraph/core/guards.hpp>
#include <tgraph/core/notes.hpp>
#include <tgraph/core/stop.hpp>
#include <tgraph/host/any_view.hpp>
#include <tgraph/optim/step_result.hpp>
#include <tgraph/tensor/options.hpp>

namespace tgraph {
namespace detail {

struct ErasedWeights {
  virtual ~ErasedWeights() = default;
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  [[nodiscard]] virtual std::vector<Index> sizes(std::string_view name) const = 0;
  [[nodiscard]] virtual std::vector<f32> values(std::string_view name) const = 0;
  virtual void assign(std::string_view name, std::span<const f32> values) = 0;
  virtual void randomize(std::uint64_t seed, double deviation) = 0;
  virtual void load(const std::string& path) = 0;
  virtual void load(std::span<const std::byte> bytes) = 0;
  virtual void save(const std::string& path, Communicator* ranks) const = 0;
};

struct ErasedProgram {
  virtual ~ErasedProgram() = default;
  [[nodiscard]] virtual const Plan& plan() const = 0;
  virtual void reset_state() = 0;
  virtual std::span<const AnyView> run(std::span<const AnyView> inputs, StopToken stop) = 0;
  virtual StepResult train(std::span<const AnyView> inputs, double weight, bool is_last, StopToken stop) = 0;
  virtual std::span<const AnyView> results() = 0;
  virtual std::vector<f32> gradient(std::string_view name) = 0;
  virtual void scale_rates(double factor) = 0;
  virtual void save_checkpoint(const std::string& folder, const Notes& notes) = 0;
  virtual Notes load_checkpoint(const std::string& folder) = 0;
};

struct ErasedModel {
  virtual ~ErasedModel() = default;
  [[nodiscard]] virtual std::unique_ptr<ErasedWeights> weights(const Options& options) const = 0;
  [[nodiscard]] virtual Plan plan(const Options& options) const = 0;
  [[nodiscard]] virtual std::unique_ptr<ErasedProgram> bind(const ErasedWeights& weights,
                                                            const Options& options) const = 0;
};

/// A model's code for one instruction set.
struct Variant {
  std::string_view instruction_set;
  std::shared_ptr<const ErasedModel> model;
};

struct AnyAccess {
  template <class Handle, class... Parts>
  static Handle make(Parts&&... parts) {
    return Handle(std::forward<Parts>(parts)...);
  }
  static void keep(AnyView& any, std::shared_ptr<const void> owner) { any.owner_ = std::move(owner); }
  static const RawView& view(const AnyView& any) { return any.view_; }
  static auto& inside(auto& handle) { return handle.inside(); }
};

/// What programs and trainers share.
class AnyBound {
 public:
  AnyBound(std::unique_ptr<ErasedProgram> program, std::string_view instruction_set)
      : program_(std::move(program)), instruction_set_(instruction_set) {}

  [[nodiscard]] const Plan& plan() const& { return inside().plan(); }
  [[nodiscard]] Plan plan() && { return inside().plan(); }
  /// The one that bind picked.
  [[nodiscard]] std::string_view instruction_set() const { return instruction_set_; }
  void reset_state() { inside().reset_state(); }

 protected:
  [[nodiscard]] ErasedProgram& inside() const { return present(program_, "handle"); }

 private:
  friend struct AnyAccess;
  std::unique_ptr<ErasedProgram> program_;
  std::string_view instruction_set_;
};

}  // namespace detail

/// As `Weights`, with `load_weights` and `save_weights`. `values` and `assign` are for f32 parameters.
class AnyWeights {
 public:
  [[nodiscard]] std::vector<std::string> names() const { return inside().names(); }
  [[nodiscard]] std::vector<Index> sizes(std::string_view name) const { return inside().sizes(name); }
  [[nodiscard]] std::vector<f32> values(std::string_view name) const { return inside().values(name); }
  void assign(std::string_view name, std::span<const f32> values) { inside().assign(name, values); }
  void randomize(std::uint64_t seed, double deviation) { inside().randomize(seed, deviation); }
  void load(const std::string& path) { inside().load(path); }
  /// From the contents of a safetensors file.
  void load(std::span<const std::byte> bytes) { inside().load(bytes); }
  void save(const std::string& path) const { inside().save(path, nullptr); }
  /// For sharded weights. Collective; rank 0 writes.
  void save(const std::string& path, Communicator& ranks) const { inside().save(path, &ranks); }

 private:
  friend struct detail::AnyAccess;
  explicit AnyWeights(std::unique_ptr<detail::ErasedWeights> weights) : weights_(std::move(weights)) {}
  [[nodiscard]] detail::ErasedWeights& inside() const { return detail::present(weights_, "handle"); }

  std::unique_ptr<detail::ErasedWeights> weights_;
};

/// As `Program`. It checks the number, the types and the ranks of its inputs when it is called.
class AnyProgram : public detail::AnyBound {
 public:
  using AnyBound::AnyBound;

  /// The results are valid until the next call.
  std::span<const AnyView> operator()(std::span<const AnyView> inputs, StopToken stop = {}) & {
    return inside().run(inputs, stop);
  }
  std::span<const AnyView> operator()(std::initializer_list<AnyView> inputs, StopToken stop = {}) & {
    return inside().run(inputs, stop);
  }

  /// A program that is about to end returns views that keep its memory.
  std::vector<AnyView> operator()(std::span<const AnyView> inputs, StopToken stop = {}) && {
    const std::span<const AnyView> views = inside().run(inputs, stop);
    std::vector<AnyView> results(views.begin(), views.end());
    const auto owner = std::make_shared<AnyProgram>(std::move(*this));
    for (AnyView& result : results) detail::AnyAccess::keep(result, owner);
    return results;
  }
  std::vector<AnyView> operator()(std::initializer_list<AnyView> inputs, StopToken stop = {}) && {
    return std::move(*this)(std::span(inputs), stop);
  }
};

/// As `Trainer`.
class AnyTrainer : public detail::AnyBound {
 public:
  using AnyBound::AnyBound;

  StepResult step(std::span<const AnyView> inputs, double weight = 1, StopToken stop = {}) {
    return inside().train(inputs, weight, true, stop);
  }
  StepResult step(std::initializer_list<AnyView> inputs, double weight = 1, StopToken stop = {}) {
    return inside().train(inputs, weight, true, stop);
  }
  double accumulate(std::span<const AnyView> inputs, double weight = 1, StopToken stop = {}) {
    return inside().train(inputs, weight, false, stop).loss;
  }
  double accumulate(std::initializer_list<AnyView> inputs, double weight = 1, StopToken stop = {}) {
    return inside().train(inputs, weight, false, stop).loss;
  }
  /// All that the function returned for the last batch, which is valid until the next.
  [[nodiscard]] std::span<const AnyView> results() & { return inside().results(); }
  /// The values of `Trainer::gradient`, for an f32 parameter.
  [[nodiscard]] std::vector<f32> gradient(std::string_view name) { return inside().gradient(name); }

  /// As `Optimizer::scale_rates`.
  void scale_rates(double factor) { inside().scale_rates(factor); }
};

/// As for a `Trainer`, and with the same file.
inline void save_checkpoint(const std::string& folder, AnyTrainer& trainer, const Notes& notes = {}) {
  detail::AnyAccess::inside(trainer).save_checkpoint(folder, notes);
}
inline Notes load_checkpoint(const std::string& folder, AnyTrainer& trainer) {
  return detail::AnyAccess::inside(trainer).load_checkpoint(folder);
}

namespace detail {

template <class Bound>
class AnyBindable {
 public:
  /// As `weights_for`. They serve every handle whose model has the same parameters.
  [[nodiscard]] AnyWeights weights(const Options& options = {}) const {
    return AnyAccess::make<AnyWeights>(pick({}).model->weights(options));
  }

  /// As `plan_for`.
  [[nodiscard]] Plan plan(const Options& options, std::string_view instruction_set = {}) const {
    return pick(instruction_set).model->plan(options);
  }

  /// Those that it was compiled for and this processor has, the best last. Without `tgraph_add_model` there
  /// is one, "default".
  [[nodiscard]] std::vector<std::string_view> instruction_sets() const {
    std::vector<std::string_view> names;
    names.reserve(variants_.size());
    for (const Variant& variant : variants_) names.push_back(variant.instruction_set);
    return names;
  }

  /// By default, with the best instruction set.
  [[nodiscard]] Bound bind(const AnyWeights& weights, const Options& options = {},
                           std::string_view instruction_set = {}) const {
    const Variant& variant = pick(instruction_set);
    return {variant.model->bind(AnyAccess::inside(weights), options), variant.instruction_set};
  }

 private:
  friend struct AnyAccess;
  explicit AnyBindable(std::vector<Variant> variants) : variants_(std::move(variants)) {}
  [[nodiscard]] const std::vector<Variant>& inside() const { return variants_; }

  [[nodiscard]] const Variant& pick(std::string_view name) const {
    if (variants_.empty()) fail("tgraph: this handle was moved from.");
    std::string known;
    for (const Variant& variant : variants_) {
      if (variant.instruction_set == name) return variant;
      known.append(known.empty() ? "" : ", ").append(variant.instruction_set);
    }
    if (!name.empty())
      fail("tgraph::bind: the instruction set '", name,
           "' is not one that both the model and this processor have: ", known, ".");
    return variants_.back();
  }

  std::vector<Variant> variants_;
};

#ifdef __x86_64__
/// For the code that `tgraph_add_model` writes. It calls only what the processor can run.
template <class Handle>
Handle with_variants(Handle (*sse2)(), Handle (*avx2)(), Handle (*avx512)()) {
  __builtin_cpu_init();
  std::vector<Variant> variants;
  const auto add = [&](std::string_view name, const Handle& made) {
    variants.push_back({name, AnyAccess::inside(made)[0].model});
  };
  add("sse2", sse2());
  if (__builtin_cpu_supports("x86-64-v3")) add("avx2", avx2());
  if (__builtin_cpu_supports("x86-64-v4")) add("avx512", avx512());
  return AnyAccess::make<Handle>(std::move(variants));
}
#endif

}  // namespace detail

/// A model, whose `bind` gives an AnyProgram.
using AnyModel = detail::AnyBindable<AnyProgram>;
/// A loss with its optimizer, whose `bind` gives an AnyTrainer.
using AnyLoss = detail::AnyBindable<AnyTrainer>;

}  // namespace tgraph
