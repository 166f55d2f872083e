// A static trainer: the code of a training step, its gradients, and one update rule with its state.
#pragma once

#include <tgraph/optim/ledger.hpp>
#include <tgraph/optim/rules.hpp>
#include <tgraph/static/program.hpp>
#include <tgraph/static/update.hpp>

namespace tgraph {

/// As in `Options`.
struct StaticOptions {
  double clip = 0;
  std::initializer_list<std::string_view> no_decay = {};
  std::uint64_t seed = 0;
};

/// It holds all its memory, and one thread at a time may call it.
template <class Source, class Weights, class Parameters, UpdateRule Rule, class Result, class... Inputs>
class StaticTrainer : public detail::fixed::Machinery<Source, Weights> {
  using Base = detail::fixed::Machinery<Source, Weights>;
  using Offset = detail::fixed::Offset;
  static constexpr const auto& code = Source::code;
  static constexpr Offset slots = std::ssize(Rule::state);
  static_assert(detail::small_signs<Rule>().empty(),
                "tgraph::bind_static: AdamW8 needs bind. Use AdamW here.");

 public:
  /// The gradients and the rule's state.
  static constexpr Index optimizer_bytes = (1 + slots) * code.gradient_bytes;

  /// For the library; get one from `bind_static`.
  StaticTrainer(Weights weights, const Rule& rule, const StaticOptions& options)
      : Base(std::move(weights)), rule_(rule), clip_(options.clip), seed_(options.seed) {
    detail::check_non_negative("bind_static", "clip", clip_);
    validate();
    for (const std::string_view name : options.no_decay) exempt(name);
  }

  /// Computes the loss and its gradients, and updates the weights. After an error they are unchanged, and
  /// what `accumulate` had gathered is dropped.
  StepResult step(Inputs... inputs, double weight = 1) { return train(weight, true, inputs.data...); }

  /// Adds a micro-batch to the next `step`, as a `Trainer` does. Returns its loss.
  double accumulate(Inputs... inputs, double weight = 1) { return train(weight, false, inputs.data...).loss; }

  /// All that the function returned for the last batch, which is valid until the next.
  [[nodiscard]] auto results() & {
    ledger_.require_results();
    return Base::template results_as<false, Result>(this->prepared());
  }

  /// A std::array of a parameter's gradient in the last step, before clipping.
  template <detail::Name Parameter>
  [[nodiscard]] auto gradient() {
    constexpr int number = detail::fixed::Chosen<Parameters>::template number_of<Parameter>();
    constexpr detail::fixed::Kept own = code.parameters[number];
    static_assert(own.is_trained, "tgraph: this parameter is frozen, or the loss does not depend on it.");
    using T = detail::ElementOf<own.dtype>;
    std::array<T, std::size_t{own.count()}> values;
    std::transform(kept<number>(0), kept<number>(0) + values.size(), values.begin(),
                   [scale = ledger_.gradient_scale()](T sum) { return static_cast<T>(scale * double{sum}); });
    return values;
  }

  /// Its settings may change between steps.
  Rule& rule() & { return rule_; }

 private:
  void validate() const {
    if constexpr (requires { rule_.validate(); }) rule_.validate();
  }

  void exempt(std::string_view name) {
    bool is_known = false;
    for_each_parameter([&]<int I>() {
      static constexpr detail::Path path = detail::fixed::Chosen<Parameters>::graph.parameters[I].path;
      if (detail::fixed::has_name(path, name, true)) is_known = std::get<I>(is_exempt_) = true;
    });
    if (!is_known) detail::fail("tgraph::bind_static: there is no parameter '", name, "'.");
  }

  static void for_each_parameter(const auto& visit) {
    [&]<int... I>(std::integer_sequence<int, I...>) {
      (visit.template operator()<I>(), ...);
    }(std::make_integer_sequence<int, code.parameters.size()>{});
  }

  template <int Number>
  static detail::ScalarResult scalar(const typename Base::Running& run) {
    if constexpr (Number == detail::none) {
      return {};
    } else if constexpr (code.results[Number].address.dtype == DType::f32) {
      return {.single = Base::template result<Number>(run)};
    } else {
      return {.wide = Base::template result<Number>(run)};
    }
  }

  StepResult train(double weight, bool is_last, const auto*... given) {
    ledger_.begin(weight, is_last);
    validate();
    typename Base::Running run = this->prepared(given...);
    run.gradients = memory_.bytes.data();
    run.key = detail::random_bits(seed_, runs_ + 1);
    run.loss_weight = ledger_.seed();
    run.discards = ledger_.discards();
    if (!this->execute(run, ledger_.adds(), given...))
      return {std::numeric_limits<double>::quiet_NaN(), 0, true};

    const double squares = is_last ? square_norm() : 0;
    const detail::BatchOutcome outcome{&squares, scalar<0>(run), scalar<code.label_count>(run)};
    const StepResult result = ledger_.end(outcome);
    if (is_last && !result.skipped) {
      const double scale = ledger_.decision().unscale * detail::clip_factor(result.grad_norm, clip_);
      ++updates_;
      for_each_parameter([&]<int I>() { update<I>(scale); });
    }
    if (ledger_.counts(outcome)) {
      ++runs_;
      if (!result.skipped && detail::is_finite(result.loss)) {
        this->store_state(run);
        for_each_parameter([&]<int I>() { store_statistic<I>(run); });
      }
    }
    this->weights().have_changed();
    return result;
  }

  /// Copy 0 is the gradient, and the others are the rule's state.
  template <int I>
  auto* kept(Offset copy) {
    constexpr Offset offset = code.parameters[I].offset, pitch = code.gradient_bytes;
    return reinterpret_cast<detail::ElementOf<code.parameters[I].dtype>*>(memory_.bytes.data() +
                                                                          copy * pitch + offset);
  }

  double square_norm() {
    double sum = 0;
    for_each_parameter([&]<int I>() {
      constexpr Offset count = code.parameters[I].count();
      if constexpr (code.parameters[I].is_trained) sum += detail::fixed::square_norm(kept<I>(0), count);
    });
    return sum;
  }

  template <int I>
  void update([[maybe_unused]] double scale) {
    constexpr detail::fixed::Kept own = code.parameters[I];
    if constexpr (own.is_trained) {
      using T = detail::ElementOf<own.dtype>;
      constexpr Offset all = own.count(), each = own.count(own.layers),
                       pitch = code.gradient_bytes / Offset{sizeof(T)};
      constexpr bool is_matrix = own.sizes.size() - own.layers >= 2;
      for (Offset first = 0; first < all; first += each) {
        detail::fixed::Updating<T, Rule>{this->weights().template address<I>(first), kept<I>(0) + first,
                                         pitch, each, static_cast<T>(scale)}
            .run(rule_, updates_, is_matrix && !std::get<I>(is_exempt_));
      }
    }
  }

  template <int I>
  void store_statistic([[maybe_unused]] const typename Base::Running& run) {
    constexpr detail::fixed::Kept own = code.parameters[I];
    if constexpr (own.assigned != detail::none) {
      constexpr Offset all = own.count(), each = own.count(own.layers);
      for (Offset first = 0; first < all; first += each)
        Base::template copy<each>(this->weights().template address<I>(first),
                                  Base::template result<own.assigned>(run) + first);
    }
  }

  detail::fixed::Room<optimizer_bytes> memory_;
  Rule rule_;
  detail::StepLedger ledger_;
  double clip_;
  std::uint64_t seed_, runs_ = 0;
  Index updates_ = 0;
  std::array<bool, std::size_t{code.parameters.size()}> is_exempt_ = {};  // from weight decay
};

}  // namespace tgraph
