// The operators that are composed, random values, and what the everyday ops refuse.
#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Two : tg::Dim<"two", 2> {};

TEST_CASE_METHOD(Eagerly, "integer division rounds down, and a remainder has the divisor's sign") {
  constexpr i32 lowest = std::numeric_limits<i32>::min();
  const auto a = list<i32>({7, -7, 7, -7, 6, lowest}), b = list<i32>({2, 2, -2, -2, -3, -1});
  CHECK(read(a / b) == Numbers{3, -4, -4, 3, -2, lowest});
  CHECK(read(a % b) == Numbers{1, 1, -1, -1, 0, 0});
  CHECK(read(a % 4) == Numbers{3, 1, 3, 1, 2, 0});
  CHECK(read(5 / b) == Numbers{2, 2, -3, -3, -2, -5});
  CHECK_THROWS_WITH(a / 0, ContainsSubstring("divided by 0"));
  CHECK_THROWS_WITH(a % (b + 3), ContainsSubstring("divided by 0"));
}

TEST_CASE_METHOD(Eagerly, "+= and its kin, masks as factors, and where with two numbers") {
  auto x = make<f64, Row, Column>({2, 2}, {1, 2, 3, 4});
  const auto before = x;
  ((x += list<f64>({10, 20})) *= 2) -= tg::transpose<Column, Row>(before);
  x /= 2;
  CHECK(read(x) == Numbers{10.5, 11, 21.5, 22});
  CHECK(read(before) == Numbers{1, 2, 3, 4});
  auto mask = before > 1;
  mask &= before < 4;
  x *= mask;
  CHECK(read(x) == Numbers{0, 11, 21.5, 0});
  static_assert(is<decltype(mask * 2), Value<i64, Row, Column>> &&
                is<decltype(0.5 * mask), Value<f32, Row, Column>>);
  CHECK(read(mask * mask * 3) == Numbers{0, 3, 3, 0});
  static_assert(is<decltype(tg::where(mask, 1, 0)), Value<i64, Row, Column>> &&
                is<decltype(tg::where(mask, 1, 0.5)), Value<f32, Row, Column>>);
  CHECK(read(tg::where<f64>(mask, 0.1, -1)) == Numbers{-1, 0.1, 0.1, -1});
}

TEST_CASE_METHOD(Eagerly, "integers and masks are summed, padded and scattered exactly") {
  constexpr i64 large = (i64{1} << 60) + 1;
  const auto x = list<i64>({1, 0, 1});
  CHECK(read(tg::pad<Row, Flat>(x, 1, 0, large) - large)[0] == 0);
  CHECK(read(tg::pad<Row, Flat>(x > 0, 0, 1, true)) == Numbers{1, 0, 1, 1});
  CHECK(read(tg::cumsum<Row>(x > 0)) == Numbers{1, 1, 2});
  CHECK(read(tg::scatter_add<Two>(tg::full<i64>(x, 1), x)) == Numbers{1, 2});
  CHECK(read(tg::prod(x + 2)) == Numbers{18});
}

TEST_CASE_METHOD(Eagerly, "a bad index or size is an Error that names it") {
  const auto x = list<f32>({1, 2, 3});
  CHECK_THROWS_WITH(tg::one_hot<Two>(tg::iota<Row>(x)), ContainsSubstring("index 2 is out of range"));
  CHECK_THROWS_WITH(tg::scatter_add<Two>(x, -tg::iota<Row>(x)),
                    ContainsSubstring("index -1 is out of range"));
  CHECK_THROWS_WITH((tg::slice<Row, Two>(x, 1, 2)),
                    ContainsSubstring("two (2)") && ContainsSubstring("row (3)"));
  CHECK_THROWS_WITH((tg::slice<Row, Two>(x, 0, 0)), ContainsSubstring("the step 0"));
  CHECK_THROWS_WITH(tg::select_scatter<Row>(x, 0, 3), ContainsSubstring("row (3)"));
  CHECK_THROWS_WITH((tg::pad<Row, Flat>(x, -1, 0)), ContainsSubstring("the padding is -1"));
  CHECK_THROWS_WITH((tg::pad<Row, Flat>(x, 3, 0, tg::Padding::reflect)), ContainsSubstring("row (3)"));
  CHECK_THROWS_WITH((tg::interpolate<Row, Two>(x, {.scale = 2})), ContainsSubstring("two (2)"));
  CHECK_THROWS_WITH((tg::interpolate<Row, Depth>(x)), ContainsSubstring("the size of depth is not known"));
  CHECK_THROWS_WITH((tg::group_norm<Row, Two>(x, x, x)), ContainsSubstring("row (3)"));
  CHECK_THROWS_WITH(tg::argmax<Column>(list<f32, Column>({})), ContainsSubstring("column (0)"));
}

template <class Placement>
constexpr auto draws(Value<f32, Row> x) {
  const auto uniform = tg::shard_tensor<Line, Placement>(tg::rand<f32, Row>(x));
  const auto normal = tg::chunked<Row>(x, 1000, [&] { return tg::randn<f32, Row>(x) * (x + 1); });
  return std::tuple{uniform, normal, tg::argmax<Row>(uniform)};
}

TEST_CASE("random values have their moments, change with the run and the seed, and not with the mesh") {
  constexpr Index count = 20'000;
  const Tensor<f32, Row> zeros({count});
  const tg::Sizes sizes = {tg::size<Row>(count)};
  auto program = tg::bind<draws<S<Row>>>({.sizes = sizes});
  const auto [uniform, normal, top] = program(zeros);
  const auto moment = [](const Numbers& values, double power) {
    return std::accumulate(values.begin(), values.end(), 0.0,
                           [=](double sum, double x) { return sum + std::pow(x, power) / count; });
  };
  const Numbers u = numbers(uniform), n = numbers(normal);
  CHECK_THAT((Numbers{moment(u, 1), moment(u, 2), moment(n, 1), moment(n, 2), moment(n, 4)}),
             Near({0.5, 1.0 / 3, 0, 1, 3}, 0.03));
  CHECK(top() == std::ranges::max_element(u) - u.begin());
  const Numbers first = numbers(std::tuple(uniform, normal, top));
  CHECK((numbers(program(zeros)) != first));
  CHECK((numbers(tg::bind<draws<S<Row>>>({.sizes = sizes, .seed = 1})(zeros)) != first));
  const auto agrees = [&](const tg::Options& options, int /*rank*/) {
    return int{numbers(tg::bind<draws<S<Row>>>(options)(zeros)) == first};
  };
  CHECK(on_ranks("x=3", sizes, agrees) == std::vector{1, 1, 1});

  Eagerly e;
  const auto draw = [&] { return e.read(tg::rand<f32, Two>(e.list<f32>({0}))); };
  const Numbers before_reset = draw();
  CHECK(draw() != before_reset);
  e.eager.reset();
  CHECK(draw() != before_reset);
}

constexpr auto messages(Value<f32, Row, Column> x, Value<i64, Flat> from) {
  const auto sent = tg::gather<Row>(x, tg::shard_tensor<Line, S<Flat>>(from));
  const auto received = tg::scatter_add<Row>(tg::cumsum<Flat>(tg::exp(sent)), from) + x;
  return std::tuple{received, tg::grad(tg::sum(received), x), std::get<0>(tg::sort<Flat>(sent))};
}

constexpr auto counted(Value<i64, Flat> indices) { return tg::scatter_add<Row>(indices + 1, indices); }

TEST_CASE("many terms for a short table are all added, and a bad index among them is found") {
  constexpr Index count = 200'003;
  Tensor<i64, Flat> indices({count});
  Numbers expected(7);
  for (Index i = 0; i < count; ++i)
    expected.begin()[indices(i) = i * i % 7] += static_cast<double>(i * i % 7 + 1);
  auto program = tg::bind<counted>({.sizes = {tg::size<Row>(7), tg::size<Flat>(count)}, .threads = 2});
  CHECK(numbers(program(indices)) == expected);
  indices(count - 1) = 7;
  CHECK_THROWS_WITH(program(indices), ContainsSubstring("index 7 is out of range"));
}

constexpr auto running(Value<f32, Flat> x) {
  return tg::scan<Flat>(x, tg::sum(x), [](auto one, auto sum) { return std::pair(one + sum, sum); }).first;
}

TEST_CASE("a program takes an input with an empty dimension, unless it scans along that") {
  const Tensor<f32, Row, Column> x({2, 1}, {3, 4});
  const auto run = [&](const tg::Options& options, int /*rank*/) {
    auto program = tg::bind<messages>(options);
    program(x, Tensor<i64, Flat>({2}, {0, 1}));
    return numbers(program(x, Tensor<i64, Flat>({0})));
  };
  for (const char* mesh : {"x=1", "x=2"}) {
    for (const Numbers& found :
         on_ranks(mesh, {tg::size<Row>(2), tg::size<Column>(1), tg::size<Flat>(3)}, run))
      CHECK(found == Numbers{3, 4, 1, 1});
  }
  CHECK_THROWS_WITH(tg::bind<running>({.sizes = {tg::size<Flat>(3)}})(Tensor<f32, Flat>({0})),
                    ContainsSubstring("flat has none"));
}

}  // namespace
