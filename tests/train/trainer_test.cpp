// A trainer's steps against plain arithmetic, and dropout, which only a trainer applies.
#include <numeric>

#include "support/tensors.hpp"

namespace {

using namespace typed;

using Matrix = Value<f64, Row, Column>;

struct Mixed {
  BOOST_HANA_DEFINE_STRUCT(Mixed, (Matrix, table), (Value<f32, Column>, bias), (Matrix, exempt),
                           (Matrix, unused), (Value<i64, Depth>, counter));
};

constexpr Value<f64> mixed_loss(Mixed w, Value<i64, Flat> rows) {
  const auto picked = tg::gather<Row>(w.table, rows);
  return tg::sum(picked * picked) + tg::cast<f64>(tg::sum(w.bias * w.bias)) + tg::sum(w.exempt) * 2;
}

static_assert(tg::Training<mixed_loss>::count("update") == 2, "one sweep for each element type");

struct Training {
  Training() {
    weights.at<f64>("table").assign({1, -2});
    weights.at<f32>("bias").fill(3);
    weights.at<f64>("exempt").fill(1);
    weights.at<f64>("unused").fill(1);
    weights.at<i64>("counter").fill(7);
  }

  /// The two of `table`, `bias`, and the first of `exempt`.
  [[nodiscard]] Numbers trained() const {
    const Numbers table = weights.at<f64>("table").values();
    return {table[0], table[1], weights.at<f32>("bias").values()[0], weights.at<f64>("exempt").values()[0]};
  }

  tg::Weights<Mixed> weights{{tg::size<Row>(2), tg::size<Column>(1), tg::size<Depth>(1)}};
  tg::Options options{.sizes = {tg::size<Flat>(3)}};
  Tensor<i64, Flat> rows{{3}, {0, 1, 0}};
};

constexpr double f32_rounding = 3e-7;

TEST_CASE_METHOD(Training, "AdamW steps follow the formula, with clipping, no_decay and a changing rate") {
  options.clip = 6;
  options.no_decay = {"exempt"};
  auto trainer = tg::bind<mixed_loss>(weights, tg::AdamW{.weight_decay = 0.5}, options);
  Numbers w = {1, -2, 3, 1}, mean(4), square(4);
  int step = 0, clipped = 0;
  for (const double lr : {0.5, 0.9, 0.0, 0.3}) {
    CAPTURE(++step);
    const double loss = 2 * w[0] * w[0] + w[1] * w[1] + w[2] * w[2] + 4 * w[3];
    const Numbers gradient = {4 * w[0], 2 * w[1], 2 * w[2], 2};
    const double norm =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 4.0));
    clipped += int{norm > 6};
    for (std::size_t i = 0; i < w.size(); ++i) {
      const double g = gradient[i] * std::min(1.0, 6 / (norm + 1e-6));
      mean[i] = 0.9 * mean[i] + 0.1 * g;
      square[i] = 0.999 * square[i] + 0.001 * g * g;
      if (i < 2) w[i] *= 1 - lr * 0.5;
      w[i] -= lr * mean[i] / (1 - std::pow(0.9, step)) /
              (std::sqrt(square[i] / (1 - std::pow(0.999, step))) + 1e-8);
    }
    trainer.optimizer().rule<tg::AdamW>().lr = lr;
    const tg::StepResult result = trainer.step(rows);
    CHECK_THAT((Numbers{result.loss, result.grad_norm}), Near({loss, norm}, f32_rounding));
    CHECK_THAT(trained(), Near(w, f32_rounding));
  }
  CHECK((clipped > 0 && clipped < step));
  CHECK(weights.at<f64>("unused").values() == Numbers{1, 1});
  CHECK(weights.at<i64>("counter").values() == std::vector<i64>{7});
}

TEST_CASE_METHOD(Training, "a step that fails changes neither the weights nor the optimizer's state") {
  auto trainer = tg::bind<mixed_loss>(weights, tg::AdamW{.lr = 0.1, .weight_decay = 0}, options);
  CHECK_THROWS_WITH(trainer.step(Tensor<i64, Flat>({2}, {0, 2})), ContainsSubstring("2 is out of range"));
  CHECK_THROWS_WITH(trainer.step(Tensor<i64, Flat>({4})), ContainsSubstring("flat has the size 4"));
  trainer.optimizer().rule<tg::AdamW>().lr = -1;
  CHECK_THROWS_WITH(trainer.step(rows), ContainsSubstring("lr is -1"));
  CHECK(trained() == Numbers{1, -2, 3, 1});
  trainer.optimizer().rule<tg::AdamW>().lr = 0.1;
  trainer.step(rows);  // Adam's first step moves each weight by the rate
  CHECK_THAT(trained(), Near({0.9, -1.9, 2.9, 0.9}, f32_rounding));
}

TEST_CASE_METHOD(Training, "bind refuses an unknown no_decay name and a negative clip") {
  options.no_decay = {"tabel"};
  CHECK_THROWS_WITH(tg::bind<mixed_loss>(weights, tg::AdamW{}, options),
                    ContainsSubstring("no parameter 'tabel'"));
  options.no_decay = {};
  options.clip = -1;
  CHECK_THROWS_WITH(tg::bind<mixed_loss>(weights, tg::AdamW{}, options), ContainsSubstring("clip is -1"));
}

using Vector = Value<f64, Row>;

struct Dropped {
  BOOST_HANA_DEFINE_STRUCT(Dropped, (Vector, first), (Vector, second), (tg::Stacked<Layer, Vector>, layers));
};

constexpr tg::Setting rate{"rate", 0.75};

// Its gradients are the masks.
constexpr Value<f64> dropped_sum(Dropped w) {
  const auto add = [](Vector x, Value<f64> total) { return total + tg::sum(tg::dropout(x, rate)); };
  return tg::repeat(w.layers, add(w.second, add(w.first, tg::full<f64>(w.first, 0))), add);
}

struct Dropout {
  static constexpr Index length = 4000;

  Dropout() { reset(); }

  /// Whole numbers, so that every sum is exact.
  void reset() {
    Numbers ramp(length);
    std::iota(ramp.begin(), ramp.end(), 0);
    for (const auto& part : parts) part.assign(ramp);
  }

  /// The masks of one step, whose loss must be the one that they give.
  std::vector<Numbers> step(auto& trainer) {
    const double loss = trainer.step().loss;
    std::vector<Numbers> masks;
    double expected = 0;
    for (const auto& part : parts) {
      double index = 0;
      for (double& value : masks.emplace_back(part.values())) {
        value = index - value;
        expected += value * index++;
      }
    }
    CHECK(loss == expected);
    reset();
    return masks;
  }

  tg::Weights<Dropped> weights{{tg::size<Row>(length), tg::size<Layer>(2)}};
  std::vector<tg::ParameterView<f64>> parts = {weights.at<f64>("first"), weights.at<f64>("second"),
                                               weights.at<f64>("layers")[0], weights.at<f64>("layers")[1]};
};

TEST_CASE_METHOD(Dropout, "dropout draws a mask for each call, layer and step, the same both ways") {
  auto trainer = tg::bind<dropped_sum>(weights, tg::Sgd{.lr = 1});
  std::vector<Numbers> masks = step(trainer);
  std::ranges::copy(step(trainer), std::back_inserter(masks));
  const auto is_likely = [](double count, double chance) {  // within five standard deviations
    return std::abs(count - length * chance) < 5 * std::sqrt(length * chance * (1 - chance));
  };
  for (std::size_t i = 0; i < masks.size(); ++i) {
    const auto kept = std::ranges::count(masks[i], 4);
    CHECK(kept + std::ranges::count(masks[i], 0) == length);
    CHECK(is_likely(static_cast<double>(kept), 0.25));
    for (std::size_t j = 0; j < i; ++j) {
      CAPTURE(i, j);
      const double both = std::inner_product(masks[i].begin(), masks[i].end(), masks[j].begin(), 0.0) / 16;
      CHECK(is_likely(both, 0.25 * 0.25));
    }
  }
}

TEST_CASE_METHOD(Dropout, "dropout's masks follow the seed, and its rate the settings") {
  const auto masks = [&](const tg::Options& options) {
    auto trainer = tg::bind<dropped_sum>(weights, tg::Sgd{.lr = 1}, options);
    return step(trainer);
  };
  CHECK((masks({.threads = 1, .seed = 1}) == masks({.threads = 2, .seed = 1})));
  CHECK((masks({.seed = 1}) != masks({.seed = 2})));
  CHECK((masks({.settings = {{"rate", 0}}}) == std::vector(4, Numbers(length, 1))));
  CHECK(std::ranges::max(masks({.settings = {{"rate", 0.5}}})[3]) == 2);
  CHECK_THROWS_WITH(masks({.settings = {{"rate", 1}}}), ContainsSubstring("'rate' is 1"));
}

TEST_CASE_METHOD(Dropout, "dropout is the identity in a program that does not train") {
  CHECK(tg::bind<dropped_sum>(weights)()() == 2.0 * length * (length - 1));
}

}  // namespace
