// top_k against a sort: eagerly, differentiated, in chunks and in shards.
#include <random>

#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Best : tg::Dim<"best"> {};
struct Two : tg::Dim<"two", 2> {};

TEST_CASE_METHOD(Eagerly, "top_k puts the largest first, NaN before all, and the lower index on a tie") {
  const auto x = make<f32, Column, Row>(
      {4, 3}, {1, 5, -INFINITY, 3, NAN, -INFINITY, 3, INFINITY, -INFINITY, 2, NAN, -0.0F});
  const auto [values, indices] = tg::top_k<Column, Two>(x);
  static_assert(is<decltype(values), Value<f32, Two, Row>> && is<decltype(indices), Value<i64, Two, Row>>);
  CHECK_THAT(read(values), Near({3, not_a_number, 0, 3, not_a_number, -infinity}));
  CHECK(read(indices) == Numbers{1, 1, 3, 2, 3, 0});
  constexpr i64 large = i64{1} << 60;
  CHECK(read(std::get<1>(tg::top_k<Depth, Two>(list<i64, Depth>({large, -7, large + 1})))) == Numbers{2, 0});
}

using Matrix = Value<f64, Row, Column>;

constexpr auto top(Matrix x) {
  const auto [values, indices] = tg::top_k<Column, Best>(x);
  return std::tuple{values, indices, tg::grad(tg::sum(values * (1 + tg::iota<Best, f64>(x))), x)};
}

template <class D>
constexpr auto sharded(Matrix x) {
  return top(tg::shard_tensor<Line, S<D>>(x));
}

constexpr auto in_chunks(Matrix x) {
  const auto [values, indices] = tg::chunked<Row>(x, 2, [&] { return tg::top_k<Column, Best>(x); });
  return std::tuple{values, indices, tg::grad(tg::sum(values * (1 + tg::iota<Best, f64>(x))), x)};
}

TEST_CASE("top_k and its gradient equal a sort's, whole, in chunks and in shards") {
  constexpr Index rows = 5, columns = 11;
  std::mt19937 random(1);
  Tensor<f64, Row, Column> x({rows, columns});
  for (f64& value : x.values()) value = static_cast<f64>(random() % 6);
  for (const Index count : {1, 4, 11}) {
    CAPTURE(count);
    Numbers expected, indices;
    Tensor<f64, Row, Column> gradient({rows, columns});
    for (Index row = 0; row < rows; ++row) {
      Numbers order = counting_to(columns);
      std::ranges::sort(order, {}, [&](double i) { return std::pair(-x(row, static_cast<Index>(i)), i); });
      for (Index k = 0; k < count; ++k) {
        const auto at = static_cast<Index>(indices.emplace_back(order.begin()[k]));
        expected.push_back(x(row, at));
        gradient(row, at) = static_cast<f64>(1 + k);
      }
    }
    expected.insert(expected.end(), indices.begin(), indices.end());
    std::ranges::copy(gradient.values(), std::back_inserter(expected));

    const tg::Sizes sizes = {tg::size<Row>(rows), tg::size<Column>(columns), tg::size<Best>(count)};
    CHECK(numbers(tg::bind<top>({.sizes = sizes, .threads = 2})(x)) == expected);
    auto chunked = tg::bind<in_chunks>({.sizes = sizes});
    CHECK(numbers(chunked(x)) == expected);
    CHECK_THAT(chunked.plan().summary, ContainsSubstring("row by 2 of 5"));
    const auto agrees = [&](const tg::Options& options, int /*rank*/) {
      return int{numbers(tg::bind<sharded<Row>>(options)(x)) == expected &&
                 numbers(tg::bind<sharded<Column>>(options)(x)) == expected};
    };
    CHECK(on_ranks("x=3", sizes, agrees) == std::vector{1, 1, 1});
  }
}

TEST_CASE("top_k keeps its laws, and refuses more elements than there are") {
  const auto values = [](Matrix x) { return std::get<0>(tg::top_k<Column, Two>(x)); };
  const tg::LawReport report = tg::check_laws({}, values, sample<f64, Row, Column>({3, 5}));
  CHECK((report.broken.empty() && report.checked.contains("top_k")));
  CHECK_THROWS_WITH(tg::bind<top>({.sizes = {tg::size<Row>(2), tg::size<Column>(3), tg::size<Best>(4)}}),
                    ContainsSubstring("best") && ContainsSubstring("column"));
  tg::Eager eager;
  CHECK_THROWS_WITH(values(eager(sample<f64, Row, Column>({3, 1}))), ContainsSubstring("two"));
}

}  // namespace
