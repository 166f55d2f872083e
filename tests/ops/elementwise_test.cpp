// The values of arithmetic, functions, comparisons, casts and leaves.
#include <catch2/catch_template_test_macros.hpp>

#include "support/tensors.hpp"

namespace {

using namespace typed;

TEST_CASE_METHOD(Eagerly, "arithmetic aligns operands by name") {
  const auto m = make<f64, Row, Column>({2, 3}, {1, 2, 3, 4, 5, 6});
  const auto t = make<f64, Column, Row>({3, 2}, {10, 40, 20, 50, 30, 60});
  const auto u = list<f64, Row>({1, 2});
  const auto v = list<f64, Column>({1, 2, 4});
  CHECK(read(m + t) == Numbers{11, 22, 33, 44, 55, 66});
  CHECK(read(t - m) == Numbers{9, 36, 18, 45, 27, 54});
  CHECK(read(m * u) == Numbers{1, 2, 3, 8, 10, 12});
  CHECK(read(m / v) == Numbers{1, 1, 0.75, 4, 2.5, 1.5});
  CHECK(read(v - m) == Numbers{0, 0, 1, -3, -3, -2});
  CHECK(read(v * u) == Numbers{1, 2, 2, 4, 4, 8});
  CHECK(read(-t) == Numbers{-10, -40, -20, -50, -30, -60});
  static_assert(is<decltype(v - m), Value<f64, Row, Column>>);
  static_assert(is<decltype(v * u), Value<f64, Column, Row>>);
}

TEST_CASE_METHOD(Eagerly, "a number takes the element type of the Value beside it") {
  const auto x = list<f32>({1, 2});
  CHECK(read(1 - x) == Numbers{0, -1});
  CHECK(read(3.0 / x) == Numbers{3, 1.5});
  for (const double scale : {1, 2, 3}) CHECK(read(x * scale) == Numbers{scale, 2 * scale});
  CHECK(read(x + tg::Setting{"shift", 0.5}) == Numbers{1.5, 2.5});
  CHECK_THROWS_WITH((x + tg::Setting{"shift", 1}), ContainsSubstring("shift has two default values"));
  static_assert(is<decltype(x * 2.0), Value<f32, Row>>);
}

TEST_CASE_METHOD(Eagerly, "integer arithmetic is exact") {
  constexpr i64 big = (i64{1} << 60) + 1;
  const auto wide = list<i64>({big, -3});
  CHECK(eager.read(wide * 2 - wide + 1)(0) == big + 1);
  const auto narrow = list<i32>({7, -3});
  CHECK(read(-narrow * narrow + 1) == Numbers{-48, -8});
  CHECK(read(tg::maximum(narrow, 0)) == Numbers{7, 0});
  CHECK(read(tg::minimum(narrow, -narrow)) == Numbers{-7, -3});
  CHECK_THROWS_WITH(narrow + (i64{1} << 31), ContainsSubstring("must fit its element type"));
}

constexpr i64 moment = 1'700'000'000'000'000'001;
constexpr i64 least = std::numeric_limits<i64>::min(), most = std::numeric_limits<i64>::max();

constexpr auto with_large_constants(Value<i64, Row> x) {
  return std::tuple{x - moment,
                    most - x,
                    x * 0 + least,
                    tg::maximum(x, moment),
                    tg::where(x < moment, least + 1, tg::full<i64, Row>(x, most - 1)),
                    tg::cast<i64>(tg::equal(x, moment))};
}

TEST_CASE_METHOD(Eagerly, "integer constants are exact over the whole range, eagerly and compiled") {
  const Tensor<i64, Row> x({2}, {moment - 1, moment});
  const std::vector<i64> expected = {-1,     0,      most - moment + 1, most - moment, least, least,
                                     moment, moment, least + 1,         most - 1,      0,     1};
  std::vector<i64> found;
  const auto add = [&](const auto& tensor) { std::ranges::copy(tensor.values(), std::back_inserter(found)); };
  std::apply([&](auto... y) { (add(eager.read(y)), ...); }, with_large_constants(eager(x)));
  CHECK(std::exchange(found, {}) == expected);
  auto program = tg::bind<with_large_constants>({.sizes = {tg::size<Row>(2)}});
  std::apply([&](const auto&... y) { (add(y), ...); }, program(x));
  CHECK(found == expected);
  CHECK_THAT(program.text(), ContainsSubstring("1700000000000000001"));
  CHECK(eager.read(eager(x) + most)(1) == least + moment - 1);
}

TEST_CASE_METHOD(Eagerly, "an integer is rounded once for f32, and refused where it cannot be held") {
  const auto x = list<i64>({0});
  CHECK(read(tg::full<f32>(x, (i64{1} << 60) + (i64{1} << 36) + 1)) == Numbers{0x1p60 + 0x1p37});
  CHECK_THROWS_WITH(x + (std::uint64_t{1} << 63), ContainsSubstring("9223372036854775808 must fit"));
  CHECK(tg::OpAttributes{{"offset", least}}["offset"] == -0x1p63);
  for (const i64 odd : {moment, most})
    CHECK_THROWS_WITH((tg::OpAttributes{{"offset", odd}}), ContainsSubstring("a double, which cannot hold"));
}

template <class T>
void check_functions(double tolerance) {
  Eagerly e;
  const auto x = e.eager(sample<T, Row>({37})) * 5;  // whole vectors and a tail
  const auto positive = x * x + 0.01;
  const auto follows = [&](auto result, auto operand, double (*reference)(double)) {
    Numbers expected = e.read(operand);
    for (double& value : expected) value = reference(value);
    CHECK_THAT(e.read(result), Near(expected, tolerance));
  };
  follows(tg::exp(x), x, [](double a) { return std::exp(a); });
  follows(tg::tanh(x), x, [](double a) { return std::tanh(a); });
  follows(tg::erf(x), x, [](double a) { return std::erf(a); });
  follows(tg::sin(x), x, [](double a) { return std::sin(a); });
  follows(tg::cos(x), x, [](double a) { return std::cos(a); });
  follows(tg::abs(x), x, [](double a) { return std::abs(a); });
  follows(tg::silu(x), x, [](double a) { return a / (1 + std::exp(-a)); });
  follows(tg::sigmoid(x), x, [](double a) { return 1 / (1 + std::exp(-a)); });
  follows(tg::relu(x), x, [](double a) { return std::max(a, 0.0); });
  follows(tg::log(positive), positive, [](double a) { return std::log(a); });
  follows(tg::sqrt(positive), positive, [](double a) { return std::sqrt(a); });
  follows(tg::rsqrt(positive), positive, [](double a) { return 1 / std::sqrt(a); });
}

TEST_CASE("functions equal the standard library's") {
  check_functions<f32>(4e-7);
  check_functions<f64>(1e-15);
}

TEST_CASE_METHOD(Eagerly, "functions saturate far out") {
  const auto x = list<f64>({-infinity, -1000, 1000, infinity});
  CHECK(read(tg::exp(x)) == Numbers{0, 0, infinity, infinity});
  CHECK(read(tg::sigmoid(x)) == Numbers{0, 0, 1, 1});
  CHECK(read(tg::tanh(x)) == Numbers{-1, -1, 1, 1});
  CHECK(read(tg::erf(x)) == Numbers{-1, -1, 1, 1});
  CHECK_THAT(read(tg::log(list<f64, Column>({0, -1}))), Near({-infinity, not_a_number}));
}

TEMPLATE_TEST_CASE("activations have PyTorch's values far out", "", f32, f64) {
  Eagerly e;
  const auto x = tg::cast<TestType>(e.list<f64>({-infinity, -0x1p100, 0, 0x1p100, infinity, not_a_number}));
  for (const auto y : {tg::silu(x), tg::gelu(x), tg::gelu_tanh(x)})
    CHECK_THAT(e.read(y), Near({not_a_number, 0, 0, 0x1p100, infinity, not_a_number}, 0));
  CHECK_THAT(e.read(tg::abs(x)), Near({infinity, 0x1p100, 0, 0x1p100, infinity, not_a_number}, 0));
  CHECK_FALSE(std::signbit(e.read(tg::abs(-x))[2]));
}

TEST_CASE_METHOD(Eagerly, "a NaN wins in relu, maximum and minimum") {
  const auto a = list<f64>({not_a_number, 1, -2});
  const auto b = list<f64>({0, not_a_number, 3});
  CHECK_THAT(read(tg::relu(a)), Near({not_a_number, 1, 0}));
  CHECK_THAT(read(tg::maximum(a, b)), Near({not_a_number, not_a_number, 3}));
  CHECK_THAT(read(tg::minimum(a, b)), Near({not_a_number, not_a_number, -2}));
}

TEST_CASE_METHOD(Eagerly, "comparisons give booleans, and are false of NaN") {
  const auto x = list<f64>({1, 2, 3, not_a_number});
  CHECK(read(x < 2) == Numbers{1, 0, 0, 0});
  CHECK(read(x <= 2) == Numbers{1, 1, 0, 0});
  CHECK(read(2 < x) == Numbers{0, 0, 1, 0});
  CHECK(read(x > 2) == Numbers{0, 0, 1, 0});
  CHECK(read(x >= 2) == Numbers{0, 1, 1, 0});
  CHECK(read(tg::equal(x, x)) == Numbers{1, 1, 1, 0});
  CHECK(read(tg::not_equal(x, 2)) == Numbers{1, 0, 1, 1});
  static_assert(is<decltype(x < 2), Value<bool, Row>>);
}

TEST_CASE_METHOD(Eagerly, "boolean operators and where broadcast") {
  const auto p = list<bool, Row>({false, true});
  const auto q = list<bool, Column>({false, true});
  CHECK(read(p & q) == Numbers{0, 0, 0, 1});
  CHECK(read(p | q) == Numbers{0, 1, 1, 1});
  CHECK(read(!p) == Numbers{1, 0});
  CHECK(read(tg::where(p, q, !q)) == Numbers{1, 0, 0, 1});
  const auto n = list<i32, Column>({5, 6});
  CHECK(read(tg::where(p, n, -1)) == Numbers{-1, 5, -1, 6});
  CHECK(read(tg::where(q, 0, n)) == Numbers{5, 0});
  CHECK(read(tg::where(p, list<f64>({not_a_number, 1}), 2)) == Numbers{2, 1});
}

TEST_CASE_METHOD(Eagerly, "a cast cuts toward zero and saturates") {
  const auto x = list<f64>({-1.9, 0.6, 0x1p31 - 1, 0x1p31, -0x1p31, -1e300, infinity, not_a_number});
  constexpr double top = 0x1p31 - 1;
  CHECK(read(tg::cast<i32>(x)) == Numbers{-1, 0, top, top, -0x1p31, -0x1p31, top, 0});
  CHECK(read(tg::cast<bool>(x * 0)) == Numbers{0, 0, 0, 0, 0, 0, 1, 1});
  const auto wide = eager.read(tg::cast<i64>(list<f32, Column>({0x1p63F, -0x1p63F, 0x1p62F})));
  CHECK(wide(0) == std::numeric_limits<i64>::max());
  CHECK(wide(1) == std::numeric_limits<i64>::min());
  CHECK(wide(2) == i64{1} << 62);
  const auto n = list<i64, Depth>({0, 256, (1 << 24) + 1});
  CHECK(read(tg::cast<f32>(n)) == Numbers{0, 256, 1 << 24});
  CHECK(read(tg::cast<f64>(tg::cast<bool>(n))) == Numbers{0, 1, 1});
}

TEST_CASE_METHOD(Eagerly, "iota, extent and full follow the sizes") {
  const auto x = list<f32>({9, 9, 9});
  CHECK(read(tg::iota<Row>(x)) == Numbers{0, 1, 2});
  CHECK(read(tg::iota<OtherRow, f32>(x) / tg::extent<Row, f32>(x) * 3) == Numbers{0, 1, 2});
  CHECK(read(tg::extent<tg::Dim<"five", 5>>(x)) == Numbers{5});
  CHECK(read(tg::full<i32, Row, OtherRow>(x, -4)) == Numbers(9, -4));
  CHECK(read(tg::full<bool>(x, true)) == Numbers{1});
  CHECK(read(tg::full<f64, Row>(x, tg::Setting{"level", 0.25})) == Numbers(3, 0.25));
  CHECK_THROWS_WITH(tg::iota<Column>(x), ContainsSubstring("the size of column is not known"));
}

TEST_CASE_METHOD(Eagerly, "an unassigned Value, or one of another context, is refused") {
  const auto x = list<f32>({1});
  const Value<f32, Row> unassigned;
  CHECK_THROWS_WITH(x + unassigned, ContainsSubstring("before anything was assigned"));
  CHECK_THROWS_WITH(unassigned * 2, ContainsSubstring("before anything was assigned"));
  CHECK_THROWS_WITH(read(unassigned), ContainsSubstring("before anything was assigned"));
  Eagerly other;
  CHECK_THROWS_WITH(x + other.list<f32>({1}), ContainsSubstring("different contexts"));
  CHECK_THROWS_WITH(other.read(x), ContainsSubstring("another context"));
}

}  // namespace
