// Scans, and gradients in their bodies: compiled, against the same model unrolled.
#include "support/ranks.hpp"

namespace {

using namespace typed;
using Matrix = Value<f64, Row, Column>;
using Vector = Value<f64, Row>;

constexpr auto running(Matrix x, Value<i64, Column> marks) {
  const auto body = [](auto inputs, auto state) {
    const auto [value, mark] = inputs;
    const auto [total, count] = state;
    return std::pair(std::tuple(total + value, count + mark), std::tuple(total + value, mark > count));
  };
  const auto [last, all] =
      tg::scan<Column>(std::tuple(x, marks), std::tuple(tg::full<f64, Row>(x, 0), tg::full<i64>(x, 0)), body,
                       tg::Direction::backward);
  return std::tuple_cat(last, all);
}

TEST_CASE("a scan takes tuples along any dimension, backward too") {
  const auto x = counting<Row, Column>({2, 3});
  const Tensor<i64, Column> marks({3}, {1, 5, 2});
  const Numbers expected = {3, 12, 8, 3, 12, 3, 9, 2, 5, 0, 1, 1};
  CHECK(numbers(tg::bind<running>({.sizes = {tg::size<Row>(2), tg::size<Column>(5)}})(x, marks)) == expected);
  tg::Eager eager;
  CHECK(std::apply([&](auto... results) { return numbers(std::tuple(eager.read(results)...)); },
                   running(eager(x), eager(marks))) == expected);
}

/// Each pass descends an energy, so the outer gradient is a second derivative.
constexpr auto descent(Matrix targets, Vector first) {
  const auto body = [](Vector target, Vector at) {
    const auto inner = tg::scan<Row>(at * target, tg::sum(target),
                                     [](auto x, auto h) { return std::pair(tg::tanh(x + h), h); });
    const Vector next = at - 0.3 * tg::grad(inner.first + tg::sum(tg::tanh(at - target)), at);
    return std::pair(next, next);
  };
  const auto path = tg::scan<Column>(tg::shard_tensor<Line, S<Column>>(targets), first, body).second;
  return std::tuple_cat(std::tuple(path), tg::grad(path, std::tuple(targets, first), path * path));
}

TEST_CASE("grad works in the body of a scan, and the scan's own gradient goes through it") {
  const auto targets = sample<f64, Row, Column>({3, 4});
  const auto first = sample<f64, Row>({3}, 1);
  tg::Eager eager;
  const Numbers expected =
      std::apply([&](auto... results) { return numbers(std::tuple(eager.read(results)...)); },
                 descent(eager(targets), eager(first)));
  const auto run = [&](const tg::Options& options, int /*rank*/) {
    return numbers(tg::bind<descent>(options)(targets, first));
  };
  for (const char* mesh : {"x=1", "x=3"}) {
    for (const Numbers& found : on_ranks(mesh, {tg::size<Row>(3), tg::size<Column>(4)}, run))
      CHECK_THAT(found, Near(expected));
  }
}

TEST_CASE_METHOD(Eagerly, "the caller may supply an output's gradient") {
  const auto x = list<f64>({1, 2, 3});
  CHECK(read(tg::grad(x * x, x, list<f64>({1, 10, 100}))) == Numbers{2, 40, 600});
}

}  // namespace
