// Windows in compiled programs: sizes, overlapping tiles, halo exchanges and memory.
#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Half : tg::Dim<"half"> {};
struct Tap : tg::Dim<"tap", 5> {};
struct In : tg::Alias<Column, "in"> {};
using Signal = Value<f64, Row, Column>;
using Filter = Value<f64, Tap, In, Column>;

constexpr Value<f64, Half, Column> halved(Signal x, Filter w) {
  const auto same = [&](Signal s) {
    return tg::conv<In>(tg::rename<Column, In>(s), w, tg::Window<tg::Slide<Row, Tap>>{.padding = 2});
  };
  return tg::max_pool(x + same(tg::tanh(same(x))),
                      tg::Window<tg::Slide<Row, Tap, Half>>{.stride = 2, .padding = 1});
}

constexpr auto with_gradients(Signal x, Filter w) {
  x = tg::shard_tensor<Line, S<Row>>(x);
  const auto y = halved(x, w);
  return std::tuple_cat(std::tuple(y), tg::grad(y, std::tuple(x, w), tg::tanh(y)));
}

constexpr auto by_hand(Signal x, Filter w) {
  return tg::chunked<Half>(x, 3, [&] { return halved(x, w); });
}

tg::Sizes sizes(Index rows, Index columns = 3) { return {tg::size<Row>(rows), tg::size<Column>(columns)}; }
const auto filter = sample<f64, Tap, In, Column>({5, 3, 3}, 1);

TEST_CASE("tiles overlap through strides and a residual branch, at any size up to the bound") {
  auto program = tg::bind<by_hand>({.sizes = sizes(41)});
  CHECK_THAT(program.text(), ContainsSubstring("for half, in chunks of 3") && ContainsSubstring("tanh") &&
                                 ContainsSubstring("f64[row/chunk+halo, column]"));
  for (Index rows = 3; rows <= 41; ++rows) {
    Eagerly e;
    const auto x = sample<f64, Row, Column>({rows, 3});
    REQUIRE_THAT(numbers(program(x, filter)), Near(e.read(halved(e.eager(x), e.eager(filter)))));
  }
}

TEST_CASE("a budget gives overlapping tiles, whose memory does not grow with the input") {
  const auto x = sample<f64, Row, Column>({20'000, 3});
  auto whole = tg::bind<halved>({.sizes = sizes(20'000)});
  const Index result = 9'999 * 3 * 8;
  auto tiled =
      tg::bind<halved>({.sizes = sizes(20'000), .budget = tg::Budget::bytes(result + 128'000), .threads = 1});
  CHECK_THAT(tiled.text(), ContainsSubstring("+halo"));
  CHECK(tiled.plan().extra_work < 0.5);
  CHECK_THAT(numbers(tiled(x, filter)), Near(numbers(whole(x, filter))));
}

TEST_CASE("a sharded convolution and its gradients exchange halos, which may be wider than a shard") {
  const auto x = sample<f64, Row, Column>({9, 3});
  const auto run = [&](const tg::Options& options, int /*rank*/) {
    return numbers(tg::bind<with_gradients>(options)(x, filter));
  };
  const Numbers expected = on_ranks("x=1", sizes(9), run)[0];
  for (const char* mesh : {"x=2", "x=4", "x=9"}) {
    for (const Numbers& found : on_ranks(mesh, sizes(9), run)) CHECK_THAT(found, Near(expected));
  }
  // Only the two results that every rank is given are gathered.
  static_assert(tg::Compiled<with_gradients>::count("all_gather") == 2);
  static_assert(tg::Compiled<with_gradients>::count("halo_exchange") == 8);
}

TEST_CASE("neither a convolution nor its gradients make an unfolded copy") {
  const tg::Plan plan = tg::plan_for<with_gradients>({.sizes = sizes(100'000, 8), .threads = 1});
  const std::string text = tg::bind<with_gradients>({.sizes = sizes(9)}).text();
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("[tap, row") != std::string::npos || line.find("[tap, (padded") != std::string::npos)
      CHECK_THAT(line, ContainsSubstring("= unfold"));
  }
  CHECK(plan.activation_bytes < 12 * 100'000 * 8 * 8);
}

TEST_CASE("a window that does not fit is an error that names the cause") {
  CHECK_THROWS_WITH(
      tg::bind<halved>({.sizes = sizes(2)}),
      ContainsSubstring(
          "a window that spans 5 indices is larger than its input: row has 2, and 2 of padding"));
  auto program = tg::bind<halved>({.sizes = sizes(8)});
  CHECK_THROWS_WITH(program(sample<f64, Row, Column>({1, 3}), filter),
                    ContainsSubstring("larger than its input"));
  CHECK_THROWS_WITH(program(sample<f64, Row, Column>({9, 3}), filter),
                    ContainsSubstring("row has the size 9, but the program was bound for at most 8"));
  Eagerly e;
  const auto x = e.eager(sample<f64, Row>({8}));
  using Same = tg::Window<tg::Slide<Row, Tap>>;
  CHECK_THROWS_WITH(tg::unfold(x, Same{}), ContainsSubstring("row (8) has room for 4 windows"));
  CHECK_THROWS_WITH(tg::unfold(x, Same{.stride = 0}),
                    ContainsSubstring("a stride or a dilation is at least 1"));
}

}  // namespace
