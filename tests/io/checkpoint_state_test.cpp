// Every keeper of state resumes with the bits of the unbroken run: a model, a standalone optimizer, a handle.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <tgraph/host/erase.hpp>
#include <tgraph/io/read_file.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using tg::test::ScratchFolder;
using Vector = Value<f64, Row>;

struct Gain {
  BOOST_HANA_DEFINE_STRUCT(Gain, (Value<f64>, gain));
};

constexpr Value<f64> following(Gain w, Vector& memory, Vector x, Value<i64>& runs) {
  memory = tg::tanh(tg::shard_tensor<Line, S<Row>>(memory) * w.gain + x);
  runs = runs + 1;
  return tg::sum(memory * memory * w.gain) / tg::cast<f64>(runs) + w.gain * w.gain;
}

const tg::Sizes five = {tg::size<Row>(5)};

struct Run {
  explicit Run(const tg::Options& options = {.sizes = five}, const tg::AdamW& rule = {.lr = 0.1})
      : weights(tg::weights_for<following>(options)), trainer(weights, rule, options) {}

  /// With fewer rows than the bound.
  Numbers steps(int count) {
    Numbers losses;
    while (count-- > 0) losses.push_back(trainer.step(counting<Row>({3})).loss);
    return losses;
  }

  tg::Weights<Gain> weights;
  tg::Trainer<following> trainer;
};

TEST_CASE("a model's state is in its checkpoint", "[io]") {
  const ScratchFolder folder;
  const int before = GENERATE(0, 2);
  const auto run = [&](const tg::Options& options, int /*rank*/) {
    Run straight(options), resumed(options);
    straight.steps(before);
    tg::save_checkpoint(folder.path(), straight.trainer);
    resumed.trainer.step(counting<Row>({5}));
    tg::load_checkpoint(folder.path(), resumed.trainer);
    return std::pair(resumed.steps(3), straight.steps(3));
  };
  for (const auto& [resumed, straight] : on_ranks(GENERATE("x=1", "x=2"), five, run))
    CHECK(resumed == straight);
}

TEST_CASE("a state that is larger than the program's bound is refused", "[io]") {
  const ScratchFolder folder;
  Run saved, smaller({.sizes = {tg::size<Row>(2)}});
  saved.steps(1);
  tg::save_checkpoint(folder.path(), saved.trainer);
  CHECK_ERROR(tg::load_checkpoint(folder.path(), smaller.trainer), "carried/0 is F64 of shape [3]");
}

TEST_CASE("settings that changed between steps resume, unless the new run was given others", "[io]") {
  const ScratchFolder folder;
  Run straight, resumed, other({.sizes = five}, {.lr = 0.5});
  straight.steps(2);
  straight.trainer.optimizer().scale_rates(0.25);
  straight.trainer.optimizer().rule<tg::AdamW>().beta1 = 0.5;
  tg::save_checkpoint(folder.path(), straight.trainer);
  tg::load_checkpoint(folder.path(), resumed.trainer);
  tg::save_checkpoint(folder / "again", resumed.trainer);
  Run twice;
  tg::load_checkpoint(folder / "again", twice.trainer);
  const Numbers expected = straight.steps(3);
  CHECK(resumed.steps(3) == expected);
  CHECK(twice.steps(3) == expected);
  tg::load_checkpoint(folder.path(), other.trainer);
  CHECK(other.trainer.optimizer().rule<tg::AdamW>().lr == 0.5);
  CHECK(other.trainer.optimizer().rule<tg::AdamW>().beta1 == 0.9);
}

TEST_CASE("weights that are not finite do not replace a checkpoint", "[io]") {
  const ScratchFolder folder;
  Run run;
  tg::save_checkpoint(folder.path(), run.trainer);
  const auto before = folder.contents();
  run.weights.at<f64>("gain").fill(infinity);
  CHECK_ERROR(tg::save_checkpoint(folder.path(), run.trainer), "weight/gain is not finite");
  CHECK((folder.contents() == before));
}

TEST_CASE("a handle and a typed trainer read each other's checkpoints", "[io]") {
  const ScratchFolder folder;
  Run straight, resumed;
  straight.steps(2);
  tg::save_checkpoint(folder.path(), straight.trainer, {{"row", "2"}});
  const tg::AnyLoss erased = tg::erase<following>(tg::AdamW{.lr = 0.1});
  tg::AnyTrainer handle = erased.bind(erased.weights(), {.sizes = five});
  CHECK(tg::load_checkpoint(folder.path(), handle) == tg::Notes{{"row", "2"}});
  CHECK(handle.step({{{3}, counting_to(3)}}).loss == straight.steps(1)[0]);
  tg::save_checkpoint(folder.path(), handle);
  tg::load_checkpoint(folder.path(), resumed.trainer);
  CHECK(resumed.steps(3) == straight.steps(3));
}

TEMPLATE_TEST_CASE("a standalone optimizer resumes with its parameters", "[io]", f32, tg::bf16) {
  using Parameters = std::vector<std::vector<TestType>>;
  const ScratchFolder folder;
  const auto rules = tg::Optimizer(tg::AmsGrad{.lr = 0.003}).with({"1"}, tg::Lamb{.lr = 0.003});
  const auto steps = [](tg::StandaloneOptimizer& optimizer, Parameters& parameters, int first, int end) {
    for (int step = first; step < end; ++step) {
      const f32 g = std::sin(static_cast<f32>(step)) + 0.5F;
      // The last parameter misses a step, so its count differs from the others'.
      optimizer.step(parameters,
                     std::vector<std::vector<f32>>{{g, -1}, {g * g}, std::vector<f32>(step == 1 ? 0 : 1, g)});
    }
    std::vector<f32> all;
    for (const auto& tensor : parameters) all.insert(all.end(), tensor.begin(), tensor.end());
    return all;
  };
  const TestType one(1.0F), zero(0.0F);
  Parameters straight = {{one, one}, {one}, {one}}, resumed = {{zero, zero}, {zero}, {zero}};
  tg::StandaloneOptimizer first(rules), second(rules), third(rules);
  steps(first, straight, 0, 4);
  tg::save_checkpoint(folder.path(), first, std::as_const(straight), {{"row", "4"}});
  CHECK(tg::load_checkpoint(folder.path(), second, resumed) == tg::Notes{{"row", "4"}});
  CHECK(steps(second, resumed, 4, 40) == steps(first, straight, 4, 40));
  tg::save_checkpoint(folder / "a", first, straight);
  tg::save_checkpoint(folder / "b", second, resumed);
  CHECK((tg::read_file(folder / "a/checkpoint.safetensors") ==
         tg::read_file(folder / "b/checkpoint.safetensors")));
  Parameters shorter = {{zero}, {zero}, {zero}};
  CHECK_ERROR(tg::load_checkpoint(folder.path(), third, shorter), "weight/0 is F32 of shape [2]");
}

}  // namespace
