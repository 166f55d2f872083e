// The values of the ops that change dimensions: reductions, contractions, reshapes, windows and gathers.
#include "support/tensors.hpp"

namespace {

using namespace typed;

struct One : tg::Dim<"one", 1> {};
struct Two : tg::Dim<"two", 2> {};

struct WithMatrix : Eagerly {
  Value<f64, Row, Column> m = make<f64, Row, Column>({2, 3}, {1, 5, 3, 4, 2, 6});
};

TEST_CASE_METHOD(WithMatrix, "reductions take the dimensions named, or all") {
  CHECK(read(tg::sum<Row>(m)) == Numbers{5, 7, 9});
  CHECK(read(tg::sum<Column, Row>(m)) == Numbers{21});
  CHECK(read(tg::max<Column>(m)) == Numbers{5, 6});
  CHECK(read(tg::max(-m)) == Numbers{-1});
  CHECK(read(tg::min<Row>(m)) == Numbers{1, 2, 3});
  CHECK(read(tg::mean<Column>(m)) == Numbers{3, 4});
  CHECK(read(tg::mean(m)) == Numbers{3.5});
  CHECK(read(tg::mean(tg::sum(tg::max(m)))) == Numbers{6});
  CHECK(read(tg::sum(tg::cast<i32>(m))) == Numbers{21});
  CHECK(read(tg::max<Row>(-tg::cast<i64>(m))) == Numbers{-1, -2, -3});
  CHECK(read(tg::sum(tg::broadcast<Two, Row, Column>(m))) == Numbers{42});
}

TEST_CASE_METHOD(Eagerly, "max and min give NaN wherever one stands") {
  const auto x = eager(sample<f64, Row>({37}));
  const auto spoiled = tg::where(tg::equal(tg::iota<Row>(x), tg::iota<OtherRow>(x)), not_a_number, x);
  CHECK(std::ranges::count_if(read(tg::max<Row>(spoiled)), [](double a) { return std::isnan(a); }) == 37);
  CHECK(std::ranges::count_if(read(tg::min<OtherRow>(spoiled)), [](double a) { return std::isnan(a); }) ==
        37);
  CHECK(read(tg::max(tg::full<f64, Row>(x, -infinity))) == Numbers{-infinity});
}

TEST_CASE_METHOD(WithMatrix, "contract gives products of matrices, dot products and outer products") {
  const auto k = make<f64, Two, Column>({2, 3}, {1, 0, 1, 0, 2, 0});
  const auto v = list<f64, Column>({1, 10, 100});
  CHECK(read(tg::contract<Column>(m, k)) == Numbers{4, 10, 10, 4});
  CHECK(read(tg::contract<Column>(v, m)) == Numbers{351, 624});
  CHECK(read(tg::contract<Column>(m, m)) == Numbers{35, 56});
  CHECK(read(tg::contract<Row, Column>(m, tg::transpose<Column, Row>(m))) == Numbers{91});
  CHECK(read(tg::contract<>(v, list<f64, Two>({1, 2}))) == Numbers{1, 2, 10, 20, 100, 200});
  static_assert(is<decltype(tg::contract<Column>(k, m)), Value<f64, Two, Row>>);
}

TEST_CASE_METHOD(Eagerly, "a batched contraction of permuted operands equals the loop") {
  const auto a = sample<f64, Column, Layer, Row, Flat>({7, 2, 5, 3});
  const auto b = sample<f64, Flat, Depth, Column, Layer>({3, 9, 7, 2}, 1);
  Tensor<f64, Layer, Row, Depth> expected({2, 5, 9});
  for (int i = 0; i < 2 * 5 * 9; ++i) {
    const int l = i / 45, r = i / 9 % 5, d = i % 9;
    for (int k = 0; k < 7 * 3; ++k) expected(l, r, d) += a(k / 3, l, r, k % 3) * b(k % 3, d, k / 3, l);
  }
  CHECK_THAT(read(tg::contract<Flat, Column>(eager(a), eager(b))), Near(numbers(expected)));
}

TEST_CASE_METHOD(WithMatrix, "transpose, broadcast and rename keep the elements") {
  const Value<f64, Column, Row> converted = m;
  CHECK(read(converted) == Numbers{1, 4, 5, 2, 3, 6});
  CHECK(read(tg::transpose<Column, Row>(m)) == Numbers{1, 4, 5, 2, 3, 6});
  CHECK(read(tg::stop_gradient(m)) == Numbers{1, 5, 3, 4, 2, 6});
  const auto u = list<i64>({1, 3});
  CHECK(read(tg::broadcast<Row, Column>(u)) == Numbers{1, 1, 1, 3, 3, 3});
  CHECK(read(u - tg::rename<Row, OtherRow>(u)) == Numbers{0, -2, 2, 0});
}

TEST_CASE_METHOD(WithMatrix, "merge and split are row-major in the order of the parts") {
  CHECK(read(tg::merge<Flat, Row, Column>(m)) == Numbers{1, 5, 3, 4, 2, 6});
  const auto flat = tg::merge<Flat, Column, Row>(m);
  CHECK(read(flat) == Numbers{1, 4, 5, 2, 3, 6});
  CHECK(read(tg::split<Flat, Column, Row>(flat) - m) == Numbers(6, 0));
  const auto halves = tg::split<Flat, Two, Depth>(flat);  // the size of Depth follows
  CHECK(read(tg::sum<Depth>(halves)) == Numbers{10, 11});
  CHECK(read(tg::merge<Flat, Column, Row>(m > 2)) == Numbers{0, 1, 1, 0, 1, 1});
  const auto apart = tg::merge<Layer, Two, Row>(tg::broadcast<Row, Column, Two>(m));
  static_assert(is<decltype(apart), Value<f64, Column, Layer>>);
  CHECK(read(apart) == Numbers{1, 4, 1, 4, 5, 2, 5, 2, 3, 6, 3, 6});
}

TEST_CASE_METHOD(WithMatrix, "slice and take give windows") {
  CHECK(read(tg::slice<Column, Two>(m)) == Numbers{1, 5, 4, 2});
  CHECK(read(tg::slice<Column, Two>(m, 1)) == Numbers{5, 3, 2, 6});
  CHECK(read(tg::slice<Two, One>(tg::slice<Column, Two>(m, 1), 1)) == Numbers{3, 6});
  CHECK(read(tg::take<Row>(m, 1)) == Numbers{4, 2, 6});
  CHECK(read(tg::take<Row>(tg::take<Column>(m, 2), 0)) == Numbers{3});
}

TEST_CASE_METHOD(WithMatrix, "sizes that do not fit are refused, and the context stays usable") {
  CHECK_THROWS_WITH((tg::slice<Column, Two>(m, 2)),
                    ContainsSubstring("2 + two (2) does not fit in column (3)"));
  CHECK_THROWS_WITH(tg::take<Row>(m, 2), ContainsSubstring("the index 2 does not fit in row (2)"));
  CHECK_THROWS_WITH(tg::take<Row>(m, -1), ContainsSubstring("cannot start before index 0"));
  CHECK_THROWS_WITH(tg::take<Row>(m, std::numeric_limits<Index>::max()), ContainsSubstring("past any"));
  CHECK_THROWS_WITH((tg::split<Column, Two, Depth>(m)), ContainsSubstring("cannot equal column (3)"));
  CHECK_THROWS_WITH(list<f64>({1, 2, 3}), ContainsSubstring("row has the size 2 in one place and 3"));
  CHECK_THROWS_WITH((make<f64, Flat, Row>({2, 1}, {1, 2})), ContainsSubstring("row has the size 2"));
  CHECK(read(tg::merge<Flat, Row, Column>(m)) == Numbers{1, 5, 3, 4, 2, 6});
}

TEST_CASE_METHOD(WithMatrix, "concat joins operands in any order of dimensions") {
  const auto more = make<f64, Two, Row>({2, 2}, {7, 9, infinity, 10});
  CHECK(read(tg::concat<Flat, Column, Two>(m, more)) == Numbers{1, 5, 3, 7, infinity, 4, 2, 6, 9, 10});
  const auto n = list<i32>({1, 2});
  CHECK(read(tg::concat<Depth, Row, Row>(n, -n)) == Numbers{1, 2, -1, -2});
  CHECK(read(tg::concat<Depth, Row, Row>(n > 1, n < 2)) == Numbers{0, 1, 1, 0});
}

TEST_CASE_METHOD(WithMatrix, "gather looks up rows, picks from each row, and permutes") {
  const auto rows = tg::gather<Row>(m, make<i64, Depth, One>({3, 1}, {1, 0, 1}));
  static_assert(is<decltype(rows), Value<f64, Depth, One, Column>>);
  CHECK(read(rows) == Numbers{4, 2, 6, 1, 5, 3, 4, 2, 6});
  CHECK(read(tg::gather<Column>(m, list<i32>({2, 1}))) == Numbers{3, 2});
  CHECK(read(tg::gather<Column>(m, make<i64, Two, Row>({2, 2}, {0, 1, 1, 2}))) == Numbers{1, 2, 5, 6});
  CHECK(read(tg::gather<Column>(m, list<i64, Column>({2, 0, 1}))) == Numbers{3, 6, 1, 4, 5, 2});
  CHECK(read(tg::gather<Column>(m > 2, tg::extent<Column>(m) - 2)) == Numbers{1, 0});
  for (const i64 index : {-1, 3}) {
    CHECK_THROWS_WITH(tg::gather<Column>(m, list<i64>({0, index})),
                      ContainsSubstring(std::to_string(index) + " is out of range"));
  }
}

}  // namespace
