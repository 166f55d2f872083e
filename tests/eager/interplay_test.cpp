// Custom ops and op objects with the rest of the library: 16-bit weights, ZeRO, sub-meshes and gradients.
#include <catch2/catch_test_macros.hpp>

#include "support/custom_ops.hpp"

namespace {

using namespace typed;
using Vector = Tensor<f64, Row>;

/// y = x * w, through a copy of `w` that the kernel keeps.
struct Gain : tg::CustomOp {
  static constexpr std::string_view name = "gain";
  using inputs = std::tuple<tg::In<"x", Column>, tg::In<"w", Column>>;
  using output = tg::Out<Column>;
  using whole = std::tuple<Column>;

  struct Kernel : tg::OpKernel<f32> {
    struct State {
      explicit State(tg::StateSource& source) {
        source.input<f32>("w").for_each([&](f32 value) { gains.push_back(value); });
        ++states_made;
      }
      std::vector<f32> gains;
    };
    static void run(const tg::KernelCall& call, const State& state) {
      call.for_each([&](const tg::KernelCall& item) {
        for (Index j = 0; const f32 gain : state.gains) {
          item.output<f32>()(j) = gain * item.input<f32>("x")(j);
          ++j;
        }
      });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;

  static constexpr auto gradient(const tg::OpAttributes& /*given*/, auto grad, auto /*y*/, auto x, auto w) {
    return std::tuple{tg::call<Gain>(grad, w), grad * x};
  }
};

struct Gains {
  BOOST_HANA_DEFINE_STRUCT(Gains, (tg::Stacked<Layer, Value<f32, Column>>, w));
};
using Rows = Value<f32, Row, Column>;

template <bool Custom>
constexpr Value<f32> gained(Gains gains, Rows first) {
  return tg::mean(
      tg::repeat(gains.w, tg::shard_tensor<Line, S<Row>>(first), [](Value<f32, Column> w, Rows x) {
        if constexpr (Custom) {
          return tg::call<Gain>(x, w);
        } else {
          return x * w;
        }
      }));
}

const tg::Sizes sizes = {tg::size<Layer>(3), tg::size<Row>(4096), tg::size<Column>(2)};

/// Powers of two, which 16 bits hold exactly.
template <auto Model>
auto powers_of_two(const tg::Options& options) {
  auto weights = tg::weights_for<Model>(options);
  weights.at("w").assign({1, 2, 4, 0.5, 0.25, 8});
  return weights;
}

Tensor<f32, Row, Column> ones() {
  Tensor<f32, Row, Column> x({4096, 2});
  std::ranges::fill(x.values(), 1.0F);
  return x;
}

TEST_CASE("state that is made from 16-bit weights is made once for each layer") {
  for (const tg::Budget budget : {tg::Budget(), tg::Budget("50%")}) {
    const tg::Options options{.sizes = sizes, .budget = budget, .dtype = tg::DType::bf16};
    auto weights = powers_of_two<gained<true>>(options);
    auto program = tg::bind<gained<true>>(weights, options);
    states_made = 0;
    for (int run = 0; run < 3; ++run) CHECK(program(ones())() == 4.5);
    CHECK(states_made == 3);
    weights.at("w")[1].fill(1);
    CHECK(program(ones())() == 8.125);
    CHECK(states_made == 4);
    tg::Eager eager;
    CHECK(eager.read(gained<true>(eager(weights), eager(ones())))() == 8.125);
  }
}

template <auto Model>
Numbers losses(const tg::Options& options) {
  auto weights = powers_of_two<Model>(options);
  auto trainer = tg::bind<Model>(weights, tg::Sgd{.lr = 1.0 / 64}, options);
  return {trainer.step(ones()).loss, trainer.step(ones()).loss, trainer.step(ones()).loss};
}

TEST_CASE("a stateful op in a scan trains as the built-in one does, under a budget or ZeRO") {
  const Numbers expected = losses<gained<false>>({.sizes = sizes});
  CHECK(expected[2] < expected[0]);
  for (const int zero : {0, 3}) {
    const auto found = on_ranks("x=2", sizes, [&](tg::Options options, int /*rank*/) {
      options.zero = zero;
      if (zero == 0) options.budget = tg::Budget("60%");
      return losses<gained<true>>(options);
    });
    for (const Numbers& rank : found) CHECK_THAT(rank, Near(expected, 1e-6));
  }
}

using Second = tg::SubMesh<Grid, X, 1>;

constexpr auto to_second(Value<f64, Row> x) {
  return tg::reshard<Second, R, S<Row>>(tg::shard_tensor<Grid, R, R>(x));
}

TEST_CASE("op objects compute on a sub-mesh, and the ranks outside it hold nothing") {
  const auto found = on_ranks("x=2,y=2", {}, [](const tg::Options& options, int /*rank*/) {
    tg::OpObject<tg::Function<to_second>> move(tg::Device::cpu, {}, options);
    tg::OpObject<tg::Function<std::multiplies{}>> multiply(tg::Device::cpu, {}, options);
    const auto x = move(counting<Row>({3}));
    const auto squares = multiply(x, x);
    Vector whole({3});
    multiply.into(whole, squares, x);
    tg::Eager eager(options);
    return std::tuple{Numbers(squares.local_values().begin(), squares.local_values().end()), numbers(whole),
                      numbers(eager.read(eager(squares) + 1))};
  });
  const Numbers pieces[] = {{}, {}, {0, 1}, {4}};
  for (std::size_t rank = 0; rank < found.size(); ++rank) {
    CAPTURE(rank);
    CHECK(std::get<0>(found[rank]) == pieces[rank]);
    CHECK(std::get<1>(found[rank]) == Numbers{0, 1, 8});
    CHECK(std::get<2>(found[rank]) == Numbers{1, 2, 5});
  }
}

constexpr auto total(Value<f64, Row> x) { return tg::sum(tg::shard_tensor<Line, S<Row>>(x)); }

TEST_CASE("an op object with no communicator refuses a share of a sum") {
  const auto shares = on_ranks("x=2", {}, [](const tg::Options& options, int /*rank*/) {
    return std::optional(tg::OpObject<tg::Function<total>>(tg::Device::cpu, {}, options)(counting<Row>({4})));
  });
  CHECK(shares[1]->local_values()[0] == 5);
  CHECK_THROWS_WITH(tg::OpObject<tg::Function<std::multiplies{}>>()(*shares[1], *shares[1]),
                    ContainsSubstring("Partial, so the options need its mesh and communicator"));
}

TEST_CASE("an op object's state is the same however the result is resharded") {
  const auto found = on_ranks("x=2", {}, [](const tg::Options& options, int /*rank*/) {
    const auto share = tg::OpObject<tg::Function<total>>(tg::Device::cpu, {}, options)(counting<Row>({4}));
    tg::OpObject<Running> running(tg::Device::cpu, {}, options);
    auto out = share;
    running(share);
    running.into(out, share);
    return running(share).local_values()[0];
  });
  CHECK(found == Numbers{18, 18});
}

constexpr auto slope(Value<f64, Row> x, Value<f64, Column> /*unused*/) { return tg::grad(tg::sum(x * x), x); }
constexpr auto dropped(Value<f64, Row> x) { return tg::dropout(x, 0.5); }
constexpr auto in_chunks(Value<f64, Row> x) {
  return tg::chunked<Row>(x, 1, [&] { return tg::sum(x * x); });
}
constexpr auto twice_running(Value<f64> x) { return tg::call<Running>(x) * 100 + tg::call<Running>(x * 2); }

TEST_CASE("an op object's function may hold a gradient, dropout, a region and several stateful calls") {
  const Vector x({2}, {1, 2});
  CHECK(numbers(tg::OpObject<tg::Function<slope>>()(x, Tensor<f64, Column>({1}))) == Numbers{2, 4});
  CHECK(numbers(tg::OpObject<tg::Function<dropped>>()(x)) == Numbers{1, 2});
  CHECK(tg::OpObject<tg::Function<in_chunks>>()(x)() == 5);
  tg::OpObject<tg::Function<twice_running>> op;
  const Tensor<f64> one({}, {1});
  Tensor<f64> out({});
  CHECK(op(one)() == 102);
  op.into(out, one);
  CHECK(out() == 204);
}

}  // namespace
