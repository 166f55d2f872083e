// Statistics under 16-bit storage, and frozen ones.
#include <catch2/generators/catch_generators.hpp>
#include <tgraph/io/checkpoint.hpp>
#include <tgraph/io/weights.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using tg::DType;
using Rows = Value<f32, Row, Column>;
using Vector = Value<f32, Column>;

struct Backbone {
  BOOST_HANA_DEFINE_STRUCT(Backbone, (Vector, gain), (tg::BatchNorm<Column>, norm));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Backbone, backbone), (tg::Stacked<Layer, tg::BatchNorm<Column>>, norms),
                           (Vector, level), (Vector, head));
};

constexpr Value<f32> loss(const Net& w, Rows x) {
  // The backward pass reads the samples, which makes them candidates for 16 bits.
  const Rows samples = tg::relu(tg::shard_tensor<Line, S<Row>>(x) * w.backbone.gain);
  Rows y = tg::repeat(w.norms, tg::batch_norm(samples, w.backbone.norm),
                      [](const tg::BatchNorm<Column>& norm, Rows h) { return tg::batch_norm(h, norm); });
  const Vector center = tg::mean<Row>(y);
  tg::assign(w.level, center + 300.125);
  y = y - tg::if_training(center, w.level);
  return tg::mean(tg::tanh(y * w.head + 1));
}

tg::Sizes sizes() { return {tg::size<Row>(4), tg::size<Column>(2), tg::size<Layer>(2)}; }

/// The columns have the means 300.75 and 1000, and the unbiased variances 5 / 12 and 150,000.
const Tensor<f32, Row, Column> batch({4, 2}, {300, 550, 300.5, 850, 301, 1450, 301.5, 1150});

void start(tg::Weights<Net>& weights) {
  for (const std::string& name : weights.names()) {
    const bool is_zero = name.ends_with("bias") || name.ends_with("mean") || name == "level";
    weights.at(name).fill(is_zero ? 0 : 1);
  }
}

Numbers values_of(tg::Weights<Net>& weights, const std::vector<std::string>& names,
                  tg::Communicator* ranks = nullptr) {
  Numbers all;
  for (const std::string& name : names) {
    const auto view = weights.at(name);
    std::ranges::copy(ranks == nullptr ? view.values() : view.gathered(*ranks), std::back_inserter(all));
  }
  return all;
}

const std::vector<std::string> statistics = {"backbone.norm.running_mean", "backbone.norm.running_var",
                                             "level"};

TEST_CASE("statistics keep the precision of f32 under 16-bit storage, on any mesh and stage") {
  const DType dtype = GENERATE(DType::bf16, DType::f16);
  const auto [mesh, zero] = GENERATE(table<std::string, int>({{"x=1", 0}, {"x=2", 1}, {"x=2", 3}}));
  CAPTURE(dtype, mesh, zero);
  const auto train = [&, stage = zero](tg::Options options, int /*rank*/) {
    options.dtype = dtype;
    options.zero = stage;
    auto weights = tg::weights_for<loss>(options);
    start(weights);
    auto trainer = tg::bind<loss>(weights, tg::Sgd{.lr = 0}, options);
    for (int step = 0; step < 200; ++step) trainer.step(batch);
    return values_of(weights, statistics, options.communicator);
  };
  for (const Numbers& found : on_ranks(mesh, sizes(), train))
    CHECK_THAT(found, Near({300.75, 1000, 5.0 / 12, 150'000, 300.125, 300.125}, 2e-6));
}

TEST_CASE("files of weights and checkpoints hold all the bits of a statistic") {
  const tg::Options options{.sizes = sizes(), .dtype = DType::f16};
  auto weights = tg::weights_for<loss>(options);
  for (const std::string& name : statistics) weights.at(name).fill(180'000.25);
  auto trainer = tg::bind<loss>(weights, tg::AdamW{}, options);
  const tg::test::ScratchFolder folder;
  tg::save_weights(weights, folder.path() / "weights");
  tg::save_checkpoint(folder.path(), trainer);

  const tg::SafetensorsFile file(folder.path() / "weights");
  CHECK((file.dtype("level") == "F32" && file.dtype("head") == "F16"));
  start(weights);
  tg::load_weights(weights, file);
  CHECK(values_of(weights, statistics) == Numbers(6, 180'000.25));
  start(weights);
  tg::load_checkpoint(folder.path(), trainer);
  CHECK(values_of(weights, statistics) == Numbers(6, 180'000.25));
}

TEST_CASE(
    "weights that are made with no model know a batch norm's statistics, and a trainer refuses others") {
  tg::Weights<Net> weights(sizes(), DType::f16);
  weights.at("norms.running_var").fill(180'000.25);
  CHECK(values_of(weights, {"norms.running_var"}) == Numbers(4, 180'000.25));
  CHECK_THROWS_WITH(tg::bind<loss>(weights, tg::Sgd{}, {.sizes = sizes()}),
                    ContainsSubstring("level is a statistic") && ContainsSubstring("weights_for"));
}

TEST_CASE("frozen statistics are unchanged, and a trainer reads them as a program does") {
  const auto train = [](tg::Options options, int /*rank*/) {
    auto weights = tg::weights_for<loss>(options);
    start(weights);
    weights.at("backbone.norm.running_mean").assign({300, 900});
    weights.at("backbone.norm.running_var").assign({4, 160'000});
    weights.at("norms.running_var").fill(4);
    weights.at("level").fill(0.5);
    options.frozen = {"backbone.norm", "norms", "level"};
    const tg::StepResult result = tg::bind<loss>(weights, tg::Sgd{}, options).step(batch);
    Numbers found = values_of(weights, statistics, options.communicator);
    found.insert(found.end(), {result.loss, result.grad_norm});
    return found;
  };
  double value = 0, squares = 0;
  for (int column = 0; column < 2; ++column) {
    const double scale = 1 / (std::sqrt((column == 0 ? 4 : 160'000) + 1e-5) * (4 + 1e-5));
    double of_head = 0, of_gain = 0;
    for (int row = 0; row < 4; ++row) {
      const double x = batch(row, column), y = (x - (column == 0 ? 300 : 900)) * scale - 0.5;
      const double slope = (1 - std::pow(std::tanh(y + 1), 2)) / 8;
      value += std::tanh(y + 1) / 8;
      of_head += slope * y;
      of_gain += slope * scale * x;
    }
    squares += of_head * of_head + of_gain * of_gain;
  }
  for (const char* mesh : {"x=1", "x=3"}) {
    for (const Numbers& found : on_ranks(mesh, sizes(), train))
      CHECK_THAT(found, Near({300, 900, 4, 160'000, 0.5, 0.5, value, std::sqrt(squares)}, 1e-5));
  }
}

TEST_CASE("statistics that are not frozen go on learning beside frozen ones and frozen weights") {
  const tg::Options options{.sizes = sizes(),
                            .frozen = {"backbone.norm.weight", "backbone.norm.bias", "norms"}};
  auto weights = tg::weights_for<loss>(options);
  start(weights);
  tg::bind<loss>(weights, tg::Sgd{}, options).step(batch);
  CHECK_THAT(values_of(weights, statistics),
             Near({30.075, 100, 0.9 + 0.5 / 12, 15'000.9, 300.125, 300.125}, 1e-6));
  CHECK(values_of(weights, {"norms.running_mean", "norms.running_var"}) == Numbers{0, 0, 0, 0, 1, 1, 1, 1});
}

TEST_CASE("a batch of one sample leaves the running variance alone") {
  const tg::Options options{.sizes = sizes()};
  auto weights = tg::weights_for<loss>(options);
  start(weights);
  tg::bind<loss>(weights, tg::Sgd{}, options).step(Tensor<f32, Row, Column>({1, 2}, {10, 20}));
  CHECK_THAT(values_of(weights, statistics), Near({1, 2, 1, 1, 300.125, 300.125}, 1e-6));
}

}  // namespace
