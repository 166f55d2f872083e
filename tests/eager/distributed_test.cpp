// Eager values and op objects on a mesh.
#include <catch2/catch_test_macros.hpp>

#include "support/custom_ops.hpp"
#include "support/random_graph.hpp"

namespace {

using namespace typed;
using Local = tg::LocalOf<Row>;

TEST_CASE("random annotated models give their dense values when they run eagerly on a mesh") {
  for (unsigned seed = 0; seed < 300 / support::thinning; ++seed) {
    CAPTURE(seed);
    const support::Features features{.axes = 2, .sub_meshes = seed % 3 == 0};
    const support::Outputs expected = support::run_eagerly(seed, features);
    const std::string mesh = features.sub_meshes ? "x=2,y=2,other=4" : seed % 3 == 1 ? "x=3,y=2" : "x=2,y=2";
    const int ranks = seed % 3 == 1 ? 6 : 4;
    std::vector<support::Outputs> found(static_cast<std::size_t>(ranks));
    tg::run_ranks(ranks, [&](tg::Communicator& world) {
      found[static_cast<std::size_t>(world.rank())] = support::run_eagerly(
          seed, features, {.mesh = tg::MeshShape(mesh), .communicator = &world, .threads = 1});
    });
    for (const support::Outputs& outputs : found)
      REQUIRE(support::difference(outputs, expected) < support::rounding);
  }
}

TEST_CASE("eager values have the placements that propagation gives them") {
  const auto found = on_ranks("x=3", {}, [](const tg::Options& options, int /*rank*/) {
    tg::Eager eager(options);
    const auto x = tg::shard_tensor<Line, S<Row>>(eager(counting<Row, Column>({5, 2})));
    const auto held = eager.hold(x * 2);
    const auto share = eager.hold(tg::sum<Row>(x));
    const auto moved = eager.hold(tg::reshard<Line, S<Column>>(x));
    std::ostringstream text;
    text << held;
    const bool placed = held.distribution() == tg::Distribution(2, {{0}}) &&
                        share.distribution() == tg::Distribution(1, {{-1, tg::Reduction::sum}});
    eager.reset();
    return std::tuple{placed, text.str(), moved.local_sizes(), numbers(eager.read(eager(share) + 10))};
  });
  for (const auto& rank : found) CHECK((std::get<0>(rank) && std::get<3>(rank) == Numbers{30, 35}));
  CHECK(std::get<1>(found[2]) == "f64[row=5, column=2] on (x) as (row), here:\n[[16, 18]]");
  CHECK((std::get<2>(found[1]) == std::array<Index, 2>{5, 1} &&
         std::get<2>(found[2]) == std::array<Index, 2>{5, 0}));
}

TEST_CASE("eager pieces become a global tensor and back, and wrong ones are refused on every rank") {
  const auto joined = [](const std::array<Index, 4>& rows) {
    return on_ranks("x=4", {}, [&](const tg::Options& options, int rank) {
      tg::Eager eager(options);
      try {
        const auto local = eager(counting<Local>({rows[static_cast<std::size_t>(rank)]})) + 10 * rank;
        const auto whole = tg::dtensor_from_local<Line, S<Row>>(local);
        const auto mine = tg::dtensor_to_local<Line, S<Row>>(whole + tg::iota<Row, f64>(whole));
        std::ostringstream text;
        text << whole << ", " << eager.read(tg::sum(mine))();
        return text.str();
      } catch (const tg::Error& error) {
        return std::string(error.what());
      }
    });
  };
  const auto texts = joined({2, 2, 1, 0});
  CHECK(texts[1] == "f64[row=5] [ 0,  1, 10, 11, 20], 26");
  CHECK(texts[3] == "f64[row=5] [ 0,  1, 10, 11, 20], 0");
  for (const std::string& error : joined({1, 3, 3, 3}))
    CHECK_THAT(error, ContainsSubstring("rank 0 has 1 of the 10"));
}

constexpr auto by_rows(Value<f64, Row> x) { return tg::shard_tensor<Line, S<Row>>(x); }

TEST_CASE("op objects take distributed tensors, and reshard into their output") {
  const auto found = on_ranks("x=2", {}, [](const tg::Options& options, int /*rank*/) {
    tg::OpObject<tg::Function<by_rows>> shard(tg::Device::cpu, {}, options);
    tg::OpObject<tg::Function<std::plus{}>> add(tg::Device::cpu, {}, options);
    tg::OpObject<Whereabouts> whereabouts(tg::Device::cpu, {}, options);
    const auto dense = counting<Row>({5});
    auto x = shard(dense);
    add.into(x, x, dense);
    Tensor<f64, Row> sum({5}), places({5});
    add.into(sum, x, x);
    whereabouts.into(places, x);
    std::string error;
    try {
      whereabouts(shard(Tensor<f64, Row>({2}, {1, -1})));
    } catch (const tg::Error& caught) {
      error = caught.what();
    }
    return std::tuple{add(x, x).local_values().size(), numbers(sum), numbers(places), error};
  });
  CHECK((std::get<0>(found[0]) == 3 && std::get<0>(found[1]) == 2));
  for (const auto& [size, sum, places, error] : found) {
    CHECK(sum == Numbers{0, 4, 8, 12, 16});
    CHECK(places == Numbers{250, 251, 252, 1253, 1254});
    CHECK(error == "a negative element");
  }
}

struct Layers {
  BOOST_HANA_DEFINE_STRUCT(Layers, (tg::Stacked<Layer, Value<f64, Depth, Column>>, w));
};

constexpr Value<f64> packed_loss(Layers layers, Value<f64, Row, Depth> x) {
  return tg::repeat(layers.w, tg::full<f64>(x, 0), [&](Value<f64, Depth, Column> w, Value<f64> total) {
    return total +
           tg::sum(tg::tanh(tg::call<Packed>(x, tg::shard_tensor<Line, S<Depth>>(w), {{"factor", 0.5}})));
  });
}

TEST_CASE("a custom op trains alike in chunks and shards, and its state follows the weights") {
  const tg::Sizes sizes = {tg::size<Layer>(2), tg::size<Row>(64), tg::size<Depth>(3), tg::size<Column>(16)};
  const auto x = sample<f64, Row, Depth>({64, 3});
  const auto train = [&](tg::Options options, int /*rank*/) {
    auto weights = tg::weights_for<packed_loss>(options);
    weights.randomize(1, 1);
    if (options.communicator->size() > 1) options.budget = tg::Budget("30%");
    auto trainer = tg::bind<packed_loss>(weights, tg::Sgd{.lr = 0.01}, options);
    tg::Eager eager(options);
    Numbers losses;
    for (int step = 0; step < 3; ++step) {
      losses.push_back(eager.read(packed_loss(eager(weights), eager(x)))());
      losses.push_back(trainer.step(x).loss);
    }
    return losses;
  };
  const Numbers alone = on_ranks("x=1", sizes, train)[0];
  CHECK_THAT((Numbers{alone[0], alone[2], alone[4]}), Near({alone[1], alone[3], alone[5]}));
  CHECK((alone[2] < alone[0] && alone[4] < alone[2]));
  for (const Numbers& losses : on_ranks("x=2", sizes, train)) CHECK_THAT(losses, Near(alone, 1e-12));

  tg::Weights<Layers> weights(sizes);
  auto program = tg::bind<packed_loss>(weights, {.sizes = sizes});
  states_made = 0;
  CHECK((program(x)() == 0 && program(x)() == 0 && states_made == 2));
  weights.randomize(1, 1);
  CHECK_THAT(Numbers{program(x)()}, Near({alone[0]}));
  CHECK(states_made == 4);
}

}  // namespace
