// Regions marked by hand with `chunked`.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/random_graph.hpp"

using Catch::Matchers::ContainsSubstring;
using tg::f64, tg::Index, tg::Value;

namespace {

struct Row : tg::Dim<"row"> {};
struct OtherRow : tg::Alias<Row, "other_row"> {};
struct Narrow : tg::Dim<"narrow", 4> {};
struct Wide : tg::Dim<"wide", 8> {};
constexpr tg::Setting chunk{"chunk", 2};

template <class... Ds>
tg::Tensor<f64, Ds...> counting(const std::array<Index, sizeof...(Ds)>& sizes) {
  tg::Tensor<f64, Ds...> tensor(sizes);
  std::iota(tensor.values().begin(), tensor.values().end(), 1);
  return tensor;
}

constexpr auto pieces(Value<f64, Row> x, Value<f64, Row, OtherRow> square, Value<f64, Row, Narrow> narrow,
                      Value<f64, Row, Wide> wide) {
  return tg::chunked<Row>(x, chunk, [&] {
    struct Spare : tg::Alias<Row, "spare"> {};
    const auto transposed =
        tg::rename<Spare, OtherRow>(tg::rename<OtherRow, Row>(tg::rename<Row, Spare>(square)));
    return std::tuple{tg::mean(x), square + transposed, tg::sum<Narrow>(narrow) + tg::sum<Wide>(wide)};
  });
}

struct Hidden : tg::Dim<"hidden", 256> {};

constexpr auto widened(Value<f64, Row, Narrow> x, Value<f64, Narrow, Hidden> w) {
  const auto y = tg::chunked<Row>(
      x, chunk, [&] { return tg::contract<Hidden>(tg::tanh(tg::contract<Narrow>(x * 0.01, w * 0.001)), w); });
  return tg::grad(tg::sum(tg::tanh(y * 0.001)), w);
}

}  // namespace

TEST_CASE("a chunk need not divide the length, and several outputs share one loop") {
  const double size = GENERATE(1, 2, 3, 4, 10, 16);
  const Index rows = GENERATE(5, 10);
  auto program = tg::bind<pieces>({.sizes = {tg::size<Row>(rows)}, .settings = {{"chunk", size}}});
  const auto [mean, symmetric, sums] =
      program(counting<Row>({rows}), counting<Row, OtherRow>({rows, rows}), counting<Row, Narrow>({rows, 4}),
              counting<Row, Wide>({rows, 8}));
  CHECK(mean() == static_cast<double>(rows + 1) / 2);
  for (Index i = 0; i < rows; ++i) {
    CHECK(sums(i) == static_cast<double>(16 * i + 10 + 64 * i + 36));
    for (Index j = 0; j < rows; ++j) CHECK(symmetric(i, j) == static_cast<double>((rows + 1) * (i + j) + 2));
  }
  CHECK_THAT(program.text(), ContainsSubstring(tg::detail::text("for row, in chunks of ", size)));
}

TEST_CASE("a region by hand saves memory in the backward pass too") {
  const auto with_chunk = [](double size) {
    return tg::bind<widened>({.sizes = {tg::size<Row>(1024)}, .threads = 1, .settings = {{"chunk", size}}});
  };
  auto whole = with_chunk(1024);
  auto small = with_chunk(8);
  CHECK(small.plan().activation_bytes * 8 < whole.plan().activation_bytes);
  CHECK_THAT(small.explain(), ContainsSubstring("loop over row by 8 of 1024, 128 passes, by hand"));
  CHECK_THAT(small.explain(), ContainsSubstring("made again"));
  const auto x = counting<Row, Narrow>({1024, 4});
  const auto w = counting<Narrow, Hidden>({4, 256});
  const auto values = [&](auto& program) {
    const auto gradient = program(x, w).values();
    return support::Outputs{{gradient.begin(), gradient.end()}};
  };
  CHECK(support::difference(values(small), values(whole)) < support::rounding);
  CHECK_THROWS_WITH(with_chunk(0), ContainsSubstring("a chunk of row has the size 0"));
  CHECK_THROWS_WITH(with_chunk(1.5), ContainsSubstring("whole number"));
}

// A compiled model never gets this far with an illegal one; bind then takes the part that is legal.
TEST_CASE("random regions by hand, in scans and around them, change no value or gradient") {
  int refused = 0;
  for (unsigned seed = 0; seed < 1500; ++seed) {
    CAPTURE(seed);
    const support::Features features{.regions = true};
    support::Outputs outputs;
    try {
      outputs = support::run(support::random_graph(seed, features));
    } catch (const tg::Error& error) {
      REQUIRE_THAT(error.what(), ContainsSubstring("an inner loop over the same dimension"));
      ++refused;
      continue;
    }
    REQUIRE(support::difference(outputs, support::run_eagerly(seed, features)) < support::rounding);
  }
  CHECK(refused < 100);
}
