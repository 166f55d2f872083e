// Chains: that bind finds them, and that they keep the values and the budget.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/heap.hpp"
#include "support/random_graph.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using namespace tg::detail;
using support::difference, support::rounding;
using tg::DType, tg::Obstacle;

/// So that no row of the random graphs counts as short. The second also makes tile loops and epilogues.
constexpr TileSizes any_row{.row = 0};
constexpr TileSizes minute{.wanted = 16, .least = 64, .run = 8, .row = 0, .call = 0};

struct Hypotenuse {
  static constexpr std::string_view name = "hypotenuse";
  static constexpr auto apply(auto x, auto y) { return tg::math::sqrt(x * x + y * y); }
};

struct Length : tg::Pointwise<Hypotenuse> {
  static constexpr auto gradient(const tg::OpAttributes& /*none*/, auto grad, auto length, auto x, auto y) {
    return std::tuple{grad * x / length, grad * y / length};
  }
};

using Matrix = Value<f32, Row, Column>;

constexpr Matrix normalized(Matrix x, Value<f32, Column> gain) {
  return tg::softmax<Column>(tg::call<Length>(tg::layer_norm<Column>(x, gain, gain), gain));
}

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Depth, Column>, up), (Value<f32, Column>, bias),
                           (Value<f32, Column>, gain));
};

constexpr Value<f32> loss(Net w, Value<f32, Row, Depth> x, Value<i64, Row> labels) {
  x = tg::shard_tensor<Line, S<Row>>(x);
  w.up = tg::shard_tensor<Line, R>(w.up);
  const Matrix hidden = tg::gelu(tg::contract<Depth>(x, w.up) + w.bias);
  return tg::cross_entropy<Column>(tg::relu(tg::layer_norm<Column>(hidden, w.gain, w.bias)), labels);
}

constexpr Matrix dense(Net w, Value<f32, Row, Depth> x, Matrix residual) {
  return tg::relu(tg::contract<Depth>(x, w.up) + w.bias) * w.gain + residual;
}

constexpr auto recurrent(tg::Gru<Depth, Column> w, Value<f32, Layer, Row, Depth> x, Matrix first) {
  return tg::gru<Layer>(w, x, first).second;
}

/// The ops of the steps that a call takes, but for constants.
std::string steps_of(auto& program, const auto&... inputs) {
  program.start_profile();
  program(inputs...);
  const tg::Profile profile = program.stop_profile();
  std::string steps;
  for (const auto& event : profile.events) {
    const std::string& op = profile.kernels[static_cast<std::size_t>(event.node)].op;
    if (op != "constant") steps += op + " ";
  }
  return steps;
}

bool has_chains(const std::string& explanation) { return explanation.find("chains: ") != std::string::npos; }

}  // namespace

TEST_CASE("random graphs agree fused and unfused, to the bit on any number of threads, within any budget") {
  int chained = 0;
  for (unsigned seed = 0; seed < 400 / support::thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = support::random_graph(seed, {.dropout = true, .regions = seed % 3 == 0});
    if (std::ranges::any_of(graph.regions, [](auto region) { return region.obstacle != Obstacle::none; }))
      continue;
    tg::Plan plain, plan;
    const support::Outputs expected = support::run(graph, {.fuse_kernels = false}, &plain);
    REQUIRE(!has_chains(plain.summary));
    const TileSizes& sizes = seed % 2 == 0 ? any_row : minute;
    const support::Outputs fused = support::run(graph, {}, &plan, sizes);
    REQUIRE(difference(fused, expected) < rounding);
    chained += has_chains(plan.summary) ? 1 : 0;
    if (seed % 4 < 2) {
      REQUIRE(support::run(graph, {.threads = 3}, nullptr, sizes) == fused);
    } else {
      const tg::Options options{.budget = tg::Budget::bytes(plain.activation_bytes)};
      REQUIRE(difference(support::run(graph, options, &plan, sizes), expected) < rounding);
      REQUIRE(plan.activation_bytes <= plain.activation_bytes);
    }
  }
  CHECK(chained > 250 / support::thinning);
}

TEST_CASE("a layer norm, a user's op and a softmax are one kernel, with the bits of their own kernels") {
  for (const auto& [rows, columns] : {std::array<Index, 2>{1, 1}, {3, 5}, {2, 16}, {13, 37}, {5, 700}}) {
    CAPTURE(rows, columns);
    const tg::Sizes sizes{tg::size<Row>(rows), tg::size<Column>(columns)};
    auto fused = tg::bind<normalized>({.sizes = sizes});
    auto plain = tg::bind<normalized>({.sizes = sizes, .fuse_kernels = false});
    auto x = sample<f32, Row, Column>({rows, columns});
    const auto gain = sample<f32, Column>({columns}, 1);
    const std::string steps = steps_of(fused, x, gain);
    CHECK(std::ranges::count(steps, ' ') == 1);
    CHECK_THAT(steps, ContainsSubstring("+hypotenuse+max+"));
    CHECK(support::heap_use_of([&] { fused(x, gain); }).calls == 0);
    const Numbers before = numbers(fused(x, gain));
    // Their own kernels sum short rows in another order.
    CHECK_THAT(before, Near(numbers(plain(x, gain)), columns < 16 ? 1e-6 : 0));

    x(0, columns - 1) = std::numeric_limits<f32>::quiet_NaN();
    const Numbers after = numbers(fused(x, gain));
    CHECK(
        std::all_of(after.begin(), after.begin() + columns, [](double value) { return std::isnan(value); }));
    CHECK(std::equal(after.begin() + columns, after.end(), before.begin() + columns));
  }
}

TEST_CASE("a GRU's gates are two kernels") {
  const tg::Sizes sizes{tg::size<Layer>(3), tg::size<Row>(2), tg::size<Depth>(5), tg::size<Column>(11)};
  tg::Weights<tg::Gru<Depth, Column>> weights(sizes);
  weights.randomize(1, 0.5);
  auto fused = tg::bind<recurrent>(weights, {.sizes = sizes});
  auto plain = tg::bind<recurrent>(weights, {.sizes = sizes, .fuse_kernels = false});
  const auto x = sample<f32, Layer, Row, Depth>({3, 2, 5});
  const auto first = sample<f32, Row, Column>({2, 11});
  CHECK_THAT(numbers(fused(x, first)), Near(numbers(plain(x, first)), 0));
  CHECK_THAT(steps_of(fused, x, first), ContainsSubstring("contract add+sigmoid mul+add+tanh+sub+mul+add "));
}

TEST_CASE("the maps after a large product are its epilogue, at any size up to the bound") {
  // The weight is too large for a tile loop, and deeper than one block.
  const tg::Sizes sizes{tg::size<Row>(70), tg::size<Depth>(300), tg::size<Column>(901)};
  tg::Weights<Net> weights(sizes);
  weights.randomize(1, 0.5);
  auto plain = tg::bind<dense>(weights, {.sizes = sizes, .fuse_kernels = false});
  const Graph graph = FrozenModel<dense, false>::graph.thaw();
  for (const int threads : {1, 3}) {
    Bound fused(graph, kernels_with_chains<FrozenModel<dense, false>>(), WeightAccess::store(weights),
                {.sizes = sizes, .threads = threads}, nullptr, {.weights = 0});
    REQUIRE(fused.lowered().storage().chains().all().size() == 1);
    REQUIRE(fused.lowered().storage().chains().all()[0].product != none);
    for (const Index rows : {70, 1, 9}) {
      CAPTURE(threads, rows);
      const auto x = sample<f32, Row, Depth>({rows, 300});
      const auto residual = sample<f32, Row, Column>({rows, 901});
      fused.run(std::array{raw_view(x.view()), raw_view(residual.view())});
      const auto* found = reinterpret_cast<const f32*>(fused.result(0).data);
      CHECK(std::ranges::equal(std::span(found, found + rows * 901), plain(x, residual).values()));
    }
  }
}

TEST_CASE("compiled chains train as unfused kernels do, in chunks, on shards and in 16 bits") {
  constexpr Index rows = 150, depth = 20, columns = 53;
  const auto x = sample<f32, Row, Depth>({rows, depth});
  Tensor<i64, Row> labels({rows});
  for (i64 place = 0; i64 & label : labels.values()) label = 7 * place++ % columns;
  const tg::Sizes sizes{tg::size<Row>(rows), tg::size<Depth>(depth), tg::size<Column>(columns)};
  for (const auto& [mesh, percent, dtype] : {std::tuple{"x=1", 0, DType::f32},
                                             {"x=1", 30, DType::f32},
                                             {"x=4", 0, DType::f32},
                                             {"x=2", 50, DType::bf16}}) {
    CAPTURE(mesh, percent, dtype);
    const auto trained = [&, percent = percent, dtype = dtype](bool fuses) {
      return on_ranks(mesh, sizes, [&](tg::Options options, int /*rank*/) {
        options.dtype = dtype;
        options.fuse_kernels = fuses;
        if (percent > 0) options.budget = tg::Budget::percent(percent);
        auto weights = tg::weights_for<loss>(options);
        weights.randomize(1, 0.5);
        auto trainer = tg::bind<loss>(weights, tg::Sgd{.lr = 0.1}, options);
        trainer.accumulate(x, labels);
        trainer.accumulate(x, labels, 0);
        const tg::StepResult first = trainer.step(x, labels), second = trainer.step(x, labels);
        return std::pair(Numbers{first.grad_norm, second.loss, second.grad_norm}, trainer.explain());
      })[0];
    };
    const auto [fused, explanation] = trained(true);
    CHECK(has_chains(explanation));
    CHECK_THAT(fused, Near(trained(false).first, dtype == DType::f32 ? 1e-5 : 1e-3));
  }
}
