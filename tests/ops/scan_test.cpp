// Scans, and gradients in their bodies: compiled, against the same model unrolled.
#include "support/heap.hpp"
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

/// The first pass's outputs lie otherwise than the later ones', which are pieces and shares of a sum.
constexpr auto recurrence(Matrix x, Vector gain) {
  const auto body = [&](Vector step, Vector state) {
    const Vector next = tg::tanh(state + step * tg::shard_tensor<Line, S<Row>>(gain));
    return std::pair(next, std::tuple(state, tg::sum(state), tg::sum(next), state > 0));
  };
  const auto [states, before, after, signs] =
      tg::scan<Column>(tg::shard_tensor<Line, S<Column>>(x), gain, body).second;
  const auto slope = tg::grad(tg::sum(states * before * after), x);
  return std::tuple(states, before, after, signs, slope, tg::grad(tg::sum(slope * slope), x));
}

TEST_CASE("an eager scan and its gradients take memory in proportion to its length") {
  for (const char* mesh : {"x=1", "x=3"}) {
    CAPTURE(mesh);
    const auto bytes_at = [&](Index length) {
      const auto x = sample<f64, Row, Column>({32, length});
      const auto gain = sample<f64, Row>({32}, 1);
      const tg::Sizes sizes{tg::size<Row>(32), tg::size<Column>(length)};
      const Numbers expected = numbers(tg::bind<recurrence>({.sizes = sizes})(x, gain));
      std::int64_t most = 0;
      for (const auto& [found, bytes] : on_ranks(mesh, sizes, [&](const tg::Options& options, int /*rank*/) {
             tg::Eager eager(options);
             const std::int64_t before = support::heap_use().aligned_bytes;
             const auto read = [&](auto... results) { return numbers(std::tuple(eager.read(results)...)); };
             const Numbers values = std::apply(read, recurrence(eager(x), eager(gain)));
             return std::pair(values, support::heap_use().aligned_bytes - before);
           })) {
        CHECK_THAT(found, Near(expected, 1e-11));
        most = std::max(most, bytes);
      }
      return most;
    };
    const std::int64_t few = bytes_at(24), many = bytes_at(96);
    CHECK(few > 24 * 32 * 8);
    CHECK(many < few * 9 / 2);
  }
}

TEST_CASE_METHOD(Eagerly, "the caller may supply an output's gradient") {
  const auto x = list<f64>({1, 2, 3});
  CHECK(read(tg::grad(x * x, x, list<f64>({1, 10, 100}))) == Numbers{2, 40, 600});
}

}  // namespace
