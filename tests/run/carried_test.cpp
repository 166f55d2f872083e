// State that a program carries between runs, and statistics that a trainer assigns.
#include "support/ranks.hpp"

namespace {

using namespace typed;
using Vector = Value<f64, Row>;

constexpr Vector summed(Vector& total, Value<i64, Row> picks, Value<i64>& runs, Vector x) {
  total = tg::shard_tensor<Line, S<Row>>(total) + tg::gather<Row>(x, picks);
  runs = runs + 1;
  return total / tg::cast<f64>(runs);
}

TEST_CASE("state starts at zero, lasts through a failed run, and can be reset") {
  const auto run = [](const tg::Options& options, int /*rank*/) {
    auto program = tg::bind<summed>(options);
    Numbers seen;
    std::string errors;
    const auto add = [&](std::initializer_list<i64> picks) {
      try {
        const auto mean =
            program(Tensor<i64, Row>({std::ssize(picks)}, picks), counting<Row>({std::ssize(picks)}));
        seen.insert(seen.end(), mean.values().begin(), mean.values().end());
      } catch (const tg::Error& error) {
        errors += error.what();
      }
    };
    add({2, 1, 0});
    add({0, 9, 0});
    add({1, 1});
    add({2, 2, 2});
    program.reset_state();
    add({1, 1});
    return std::pair(seen, errors);
  };
  for (const char* mesh : {"x=1", "x=2"}) {
    for (const auto& [seen, errors] : on_ranks(mesh, {tg::size<Row>(3)}, run)) {
      CHECK(seen == Numbers{2, 1, 0, 2, 1.5, 1, 1, 1});
      CHECK_THAT(errors, ContainsSubstring("index 9 is out of range") &&
                             ContainsSubstring("row has the size 2, but the state from the last run has 3"));
    }
  }
}

struct Stage {
  BOOST_HANA_DEFINE_STRUCT(Stage, (Vector, gain), (Vector, seen));
};
struct Stages {
  BOOST_HANA_DEFINE_STRUCT(Stages, (tg::Stacked<Layer, Stage>, stages));
};

constexpr Value<f64> staged(const Stages& w, Vector x, Vector& before) {
  const Vector y = tg::repeat(w.stages, x + before, [](Stage stage, Vector h) {
    stage.seen = tg::shard_tensor<Line, S<Row>>(stage.seen);
    tg::assign(stage.seen, stage.seen + h);
    return h * stage.gain + tg::if_training(h * 0, stage.seen);
  });
  before = x;
  return tg::sum(y);
}

TEST_CASE(
    "a trainer assigns each layer's statistics, but not in a step that it skips; a program only reads them") {
  const auto run = [](const tg::Options& options, int /*rank*/) {
    auto weights = tg::weights_for<staged>(options);
    weights.at<f64>("stages.gain").fill(2);
    auto trainer = tg::bind<staged>(weights, tg::AdamW{.lr = 0}, options);
    const Tensor<f64, Row> x({2}, {1, 10});
    Numbers seen = {trainer.step(x).loss,
                    trainer.step(Tensor<f64, Row>({2}, {infinity, 0})).skipped ? 1.0 : 0.0,
                    trainer.step(x).loss, tg::bind<staged>(weights, options)(x)()};
    std::ranges::copy(weights.at<f64>("stages.seen").gathered(*options.communicator),
                      std::back_inserter(seen));
    return seen;
  };
  for (const char* mesh : {"x=1", "x=2"}) {
    for (const Numbers& seen : on_ranks(mesh, {tg::size<Row>(2), tg::size<Layer>(2)}, run))
      CHECK(seen == Numbers{44, 1, 88, 44 + 2 * 33 + 66, 3, 30, 6, 60});
  }
}

}  // namespace
