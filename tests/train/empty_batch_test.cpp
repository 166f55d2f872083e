// Batches with no labels or no weight, and losses that are not finite, alone, on meshes and in chunks.
#include <catch2/generators/catch_generators.hpp>

#include "support/ranks.hpp"

namespace {

using namespace typed;
using tg::DType;

struct Classifier {
  BOOST_HANA_DEFINE_STRUCT(Classifier, (tg::Stacked<Layer, Value<f32, Column>>, gains),
                           (Value<f32, Column, Depth>, head), (Value<f32, Column>, seen));
};
using Features = Value<f32, Row, Column>;
using Labels = Value<i64, Row>;

constexpr Value<f32, Row, Depth> logits(const Classifier& w, Features x) {
  x = tg::dropout(tg::shard_tensor<Line, S<Row>>(x), tg::Setting{"dropout", 0});
  tg::assign(w.seen, w.seen + tg::sum<Row>(x));
  x = tg::repeat(w.gains, x, [](Value<f32, Column> gain, Features h) { return h + tg::tanh(h * gain); });
  return tg::contract<Column>(x, w.head) + tg::sum<Column>(w.head);
}

/// `shift` moves the loss, and no gradient.
constexpr Value<f32> plain(const Classifier& w, Features x, Labels labels, Value<f32> shift) {
  return tg::cross_entropy<Depth>(logits(w, x), labels) + shift;
}

/// With no labels, it and its gradients are 0 / 0.
constexpr Value<f32> masked_mean(const Classifier& w, Features x, Labels labels, Value<f32> shift) {
  const auto counts = tg::cast<f32>(labels >= 0);
  const auto y = logits(w, x);
  return tg::sum(y * y * counts) / tg::sum(counts) + shift;
}

/// One term for the labels 0 and one for the labels 1, from a loop.
constexpr Value<f32> two_terms(const Classifier& w, Features x, Labels labels, Value<f32> shift) {
  const auto y = logits(w, x);
  const auto add = [&](Value<i64> kind, Value<f32> sum) {
    const auto own = tg::where(tg::equal(labels, kind), labels, tg::ignored_label);
    return std::pair(sum + tg::cross_entropy<Depth>(y, own), sum);
  };
  return tg::scan<tg::Dim<"kind", 2>>(tg::iota<tg::Dim<"kind", 2>>(x), shift, add).first;
}

/// Each rank takes the mean over its own labels.
constexpr Value<f32> by_rank(const Classifier& w, Features x, Labels labels, Value<f32> shift) {
  const auto own = tg::cross_entropy<Depth>(tg::dtensor_to_local<Line, S<Row>>(logits(w, x)),
                                            tg::dtensor_to_local<Line, S<Row>>(labels));
  return tg::dtensor_from_local<Line, tg::Partial<tg::Mean>>(own) + shift;
}

/// Each of two ranks has a term of its own.
constexpr Value<f32> by_sub_mesh(const Classifier& w, Features x, Labels labels, Value<f32> shift) {
  const auto y = logits(w, x);
  const auto first = tg::cross_entropy<Depth>(tg::reshard<tg::SubMesh<Line, X, 0>, R>(y),
                                              tg::reshard<tg::SubMesh<Line, X, 0>, R>(labels));
  const auto second = tg::cross_entropy<Depth>(tg::reshard<tg::SubMesh<Line, X, 1>, R>(y),
                                               tg::reshard<tg::SubMesh<Line, X, 1>, R>(labels));
  return (tg::reshard<Line, R>(first) + tg::reshard<Line, R>(second)) / 2 + shift;
}

constexpr Value<f32> penalized(const Classifier& w, Features x, Labels labels, Value<f32> shift) {
  return plain(w, x, labels, shift) + tg::sum(w.head * w.head);
}

constexpr i64 no = tg::ignored_label;
constexpr tg::AdamW adamw{.lr = 0.01, .eps = 1e-3, .weight_decay = 0.1};

tg::Sizes sizes(Index rows = 12) {
  return {tg::size<Row>(rows), tg::size<Column>(5), tg::size<Depth>(3), tg::size<Layer>(2)};
}

/// The models are recorded at run time, which spares compiling kernels for each.
template <auto Loss>
class Run {
 public:
  explicit Run(const tg::Options& options = {.sizes = sizes()})
      : ranks_(options.communicator),
        store_(tg::detail::make_weights(tg::detail::build_graph<Loss>(false), options)),
        bound(tg::detail::build_graph<Loss>(true), tg::detail::cpu::all_kernels(), store_, options, &rule_) {
    for (int i = 0; i < 2; ++i) tg::ParameterView<f32>(store_->piece(i), "w").randomize(1, 0.25);
  }

  /// On the rows of an endless data set from `first` on.
  tg::StepResult train(bool is_last, Index first, std::vector<i64> labels, double weight = 1, f32 shift = 0) {
    using tg::detail::dense_view;
    const Index rows = std::ssize(labels);
    auto x = sample<f32, Row, Column>({rows, 5}, 12.0 * static_cast<double>(first));
    const tg::detail::RawView inputs[] = {dense_view(x.values().data(), DType::f32, {rows, 5}),
                                          dense_view(labels.data(), DType::i64, {rows}),
                                          dense_view(&shift, DType::f32, {})};
    return bound.train(inputs, weight, is_last);
  }
  double accumulate(Index first, const std::vector<i64>& labels, double weight = 1, f32 shift = 0) {
    return train(false, first, labels, weight, shift).loss;
  }
  tg::StepResult step(Index first, const std::vector<i64>& labels, double weight = 1, f32 shift = 0) {
    return train(true, first, labels, weight, shift);
  }

  /// The count of updates, the loss scale and the first `count` parameters, of which the third is the
  /// statistic.
  Numbers state(int count = 3) {
    const auto& progress = bound.updater().progress();
    Numbers all = {static_cast<double>(progress.updates), progress.loss_scale};
    for (int i = 0; i < count; ++i) {
      const tg::ParameterView<f32> view(bound.updater().master(i), "w");
      std::ranges::copy(ranks_ == nullptr ? view.values() : view.gathered(*ranks_), std::back_inserter(all));
    }
    return all;
  }

 private:
  tg::Communicator* ranks_;
  tg::Optimizer rule_ = adamw;
  std::shared_ptr<tg::detail::WeightStore> store_;

 public:
  tg::detail::Bound bound;
};

Numbers with(Numbers values, const tg::StepResult& result) {
  values.insert(values.end(), {result.loss, result.grad_norm, result.skipped ? 1.0 : 0.0});
  return values;
}

const std::vector<i64> three = {0, 2, 1, no}, one = {no, no, no, 1}, unlabelled(4, no);

template <auto Loss>
void check_weighted_by_counts() {
  const int zero = GENERATE(0, 1, 2, 3);
  const std::string mesh = GENERATE("x=1", "x=3");
  const int place = GENERATE(0, 1, 2);  // of the empty one
  CAPTURE(zero, mesh, place);
  Run<Loss> whole;
  const tg::StepResult result = whole.step(0, {0, 2, 1, no, no, no, no, 1});
  REQUIRE_FALSE(result.skipped);
  const auto in_parts = [&](tg::Options options, int /*rank*/) {
    options.zero = zero;
    Run<Loss> run(options);
    if (place == 0) run.accumulate(9, unlabelled, 0);
    run.accumulate(0, three, 3);
    if (place == 1) run.accumulate(9, unlabelled, 0);
    tg::StepResult last = run.train(place != 2, 4, one, 1);
    if (place == 2) last = run.step(9, unlabelled, 0);
    return with(run.state(), last);
  };
  for (const Numbers& found : on_ranks(mesh, sizes(), in_parts))
    CHECK_THAT(found, Near(with(whole.state(), result), 2e-6));
}

TEST_CASE("micro-batches of 3, 1 and 0 labels, weighed by their counts, equal one large batch") {
  check_weighted_by_counts<plain>();
}

TEST_CASE("a batch of weight 0 counts for nothing even if its gradient is 0 / 0") {
  check_weighted_by_counts<masked_mean>();
}

template <auto Loss>
void check_no_trace(double weight) {
  const auto [mesh, zero, dtype] = GENERATE(table<std::string, int, DType>(
      {{"x=1", 0, DType::f32}, {"x=1", 0, DType::f16}, {"x=2", 0, DType::bf16}, {"x=2", 3, DType::f32}}));
  CAPTURE(mesh, zero, dtype, weight);
  const auto both = [&, stage = zero, storage = dtype](tg::Options options, int /*rank*/) {
    options.zero = stage;
    options.dtype = storage;
    options.settings = {{"dropout", 0.25}};
    Run<Loss> run(options), without(options);
    Numbers empty;
    for (Index first = 0; first < 3; ++first) {
      empty = with(empty, run.step(7, unlabelled, weight));
      run.accumulate(7, unlabelled, weight);
      empty = with(empty, run.step(7, unlabelled, weight));
      run.accumulate(7, unlabelled, weight);
      run.accumulate(first, three);
      without.accumulate(first, three);
      run.accumulate(7, unlabelled, weight);
      if (first == 2) break;
      run.step(first, one);
      without.step(first, one);
    }
    const tg::StepResult found = run.step(7, unlabelled, weight);
    const tg::StepResult expected = without.step(7, unlabelled, 0);
    return std::tuple(empty, with(run.state(), found), with(without.state(), expected));
  };
  for (const auto& [empty, found, expected] : on_ranks(mesh, sizes(), both)) {
    CHECK(empty == Numbers{0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1});
    CHECK(found[0] == 3);
    CHECK(found == expected);
  }
}

TEST_CASE("a batch with no labels leaves no trace, and a step of only such batches is skipped") {
  check_no_trace<plain>(GENERATE(0, 1, 5));
}

TEST_CASE("labels are counted over the passes of a loop") { check_no_trace<two_terms>(1); }

TEST_CASE("labels are counted over the ranks' local losses") { check_no_trace<by_rank>(1); }

TEST_CASE("labels are counted over terms on different meshes") {
  Run<plain> whole;
  const tg::StepResult expected = whole.step(0, three);
  const auto train = [](const tg::Options& options, int /*rank*/) {
    Run<by_sub_mesh> run(options);
    run.step(7, unlabelled);
    run.accumulate(0, three);
    const tg::StepResult result = run.step(7, unlabelled);
    return with(run.state(), result);
  };
  for (const Numbers& found : on_ranks("x=2", sizes(), train))
    CHECK_THAT(found, Near(with(whole.state(), expected), 2e-6));
}

TEST_CASE("a term with no labels adds nothing to a loss whose other terms train") {
  Run<two_terms> terms;
  Run<plain> single;
  const tg::StepResult found = terms.step(0, {1, no, 1, 1}), expected = single.step(0, {1, no, 1, 1});
  CHECK_THAT(with(terms.state(), found), Near(with(single.state(), expected), 2e-6));

  Run<penalized> run;
  const Numbers before = run.state(2);
  const double squares = std::inner_product(before.end() - 15, before.end(), before.end() - 15, 0.0);
  CHECK_THAT(with({}, run.step(0, unlabelled)), Near({squares, 2 * std::sqrt(squares), 0}, 2e-6));
}

TEST_CASE("chunks and tiles with no labels change nothing, and a weight of 0 reaches into their loops") {
  constexpr Index rows = 20'000;
  std::vector<i64> labels(rows, no);
  std::ranges::copy(three, labels.begin());
  Run<masked_mean> small;
  const tg::StepResult expected = small.step(0, three);
  for (const bool has_budget : {false, true}) {
    Run<masked_mean> run({.sizes = sizes(rows), .budget = has_budget ? tg::Budget("40%") : tg::Budget()});
    CHECK_THAT(run.bound.explanation(), ContainsSubstring(has_budget ? "loop over row" : "tiles of row"));
    run.accumulate(0, labels, 3);
    const tg::StepResult found = run.step(0, std::vector<i64>(rows, no), 0);
    CHECK_THAT(with(run.state(2), found), Near(with(small.state(2), expected), 2e-6));
  }
}

TEST_CASE("a loss that is not finite skips its step, though its gradient is finite and it has no labels") {
  const auto bad = static_cast<f32>(GENERATE(not_a_number, infinity));
  const std::vector<i64> labels = GENERATE(three, unlabelled);
  const bool is_last = GENERATE(false, true);
  CAPTURE(bad, labels, is_last);
  Run<plain> run;
  const Numbers before = run.state(2);
  run.accumulate(0, is_last ? one : labels, 1, is_last ? 0 : bad);
  const tg::StepResult result = run.step(0, is_last ? labels : one, 1, is_last ? bad : 0);
  CHECK((result.skipped && !std::isfinite(result.loss) && std::isfinite(result.grad_norm)));
  CHECK(run.state(2) == before);
  CHECK_FALSE(run.step(0, one).skipped);
}

TEST_CASE("a trainer skips a batch with no labels, of which a program gives NaN") {
  const tg::Options options{.sizes = sizes()};
  auto weights = tg::weights_for<plain>(options);
  weights.at("head").fill(1);
  const auto x = sample<f32, Row, Column>({2, 5});
  const Tensor<i64, Row> labels({2}, {no, no});
  const Tensor<f32> shift({}, {0});
  CHECK(tg::bind<plain>(weights, adamw, options).step(x, labels, shift).skipped);
  CHECK(weights.at("head").values() == std::vector<f32>(15, 1));
  CHECK(std::isnan(tg::bind<plain>(weights, options)(x, labels, shift)()));
}

}  // namespace
