// Running sums and sorting against the standard library's, in several layouts and on several workers.
#include <catch2/catch_template_test_macros.hpp>
#include <cmath>
#include <numeric>
#include <random>
#include <tgraph/core/team.hpp>
#include <tgraph/cpu/lines.hpp>
#include <vector>

namespace {

using namespace tgraph::detail;
using tgraph::f32, tgraph::f64, tgraph::i32, tgraph::i64, tgraph::Index;

/// Calls `check(nest, values)` for dense tensors of [outer, length, inner].
template <class T>
void for_each_layout(const auto& check) {
  std::mt19937 random(3);
  for (const auto [outer, length, inner] : {std::array<Index, 3>{1, 1, 1},
                                            {3, 0, 2},
                                            {0, 4, 1},
                                            {5, 47, 1},
                                            {2, 49, 3},
                                            {1, 70'001, 1},
                                            {2, 33, 1100}}) {
    CAPTURE(outer, length, inner);
    std::vector<T> values(static_cast<std::size_t>(outer * length * inner));
    for (T& x : values) x = static_cast<T>(static_cast<int>(random() % 601) - 300);
    const Index pitch = std::max<Index>(length, 1) * inner;
    check(Nest{.loops = {{{outer}, {pitch}, pitch}, {{length}, {inner}, inner}, {{inner}, {1}, 1}},
               .in = {values.data()}},
          values);
  }
}

void for_each_line(const Nest& nest, const auto& visit) {
  if (nest.loops[1].range.size == 0) return;
  for (Index i = 0; i < nest.loops[0].range.size; ++i) {
    for (Index j = 0; j < nest.loops[2].range.size; ++j)
      visit(i * nest.loops[0].out + j, nest.loops[1].out, nest.loops[1].range.size);
  }
}

TEMPLATE_TEST_CASE("running sums of whole numbers are exact, in both directions", "", f32, i64) {
  using T = TestType;
  TeamExecutor executor(3);
  for_each_layout<T>([&](Nest nest, const std::vector<T>& values) {
    for (const bool is_reversed : {false, true}) {
      std::vector<T> found(values.size()), expected = values;
      for_each_line(nest, [&](Index first, Index step, Index count) {
        const StridedLine<T> line{expected.data() + first + (is_reversed ? (count - 1) * step : 0),
                                  is_reversed ? -step : step};
        for (Index i = 1; i < count; ++i) line[i] += line[i - 1];
      });
      nest.out = found.data();
      cpu::cumsum<T>(nest, 1, is_reversed, executor);
      CHECK((found == expected));
    }
  });
}

TEMPLATE_TEST_CASE("the radix sort and the heap sort are stable, with NaN as the largest", "", f32, f64, i32,
                   i64) {
  using T = TestType;
  using Limits = std::numeric_limits<T>;
  TeamExecutor executor(3);
  for_each_layout<T>([&](Nest nest, std::vector<T>& values) {
    const T edges[] = {Limits::max(),        Limits::lowest(),    -Limits::infinity(),
                       -Limits::quiet_NaN(), Limits::quiet_NaN(), -T{0},
                       Limits::denorm_min()};
    for (std::size_t i = 0; i < values.size(); i += 5) values[i] = edges[i / 5 % std::size(edges)];
    const Index bytes = cpu::argsort_scratch<T>(nest, 1, 3);
    std::vector<i64> scratch(static_cast<std::size_t>(bytes / 8));
    for (const bool descends : {false, true}) {
      std::vector<i64> found(values.size()), by_heap = found, expected = found;
      for_each_line(nest, [&](Index first, Index step, Index count) {
        const StridedLine<const T> line{values.data() + first, step};
        std::vector<i64> order(static_cast<std::size_t>(count));
        std::iota(order.begin(), order.end(), 0);
        const auto key = [&](i64 i) {
          return std::isnan(line[i]) ? std::pair(1, T{0}) : std::pair(0, line[i]);
        };
        std::ranges::sort(order, [&](i64 i, i64 j) {
          return descends ? std::pair(key(j), i) < std::pair(key(i), j)
                          : std::pair(key(i), i) < std::pair(key(j), j);
        });
        for (Index i = 0; i < count; ++i) expected.begin()[first + i * step] = order.begin()[i];
        (descends ? ArgsortDescending::line<T> : Argsort::line<T>)({by_heap.data() + first, step}, line,
                                                                   count);
      });
      nest.out = found.data();
      cpu::argsort<T>(nest, 1, descends, executor, reinterpret_cast<std::byte*>(scratch.data()));
      CHECK((found == expected));
      CHECK((by_heap == expected));
    }
  });
}

}  // namespace
