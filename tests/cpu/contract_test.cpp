// The tuned contraction against its reference, on every instruction set that the build enables.
#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <tgraph/cpu/contract.hpp>
#include <tgraph/cpu/one_row.hpp>
#include <tuple>
#include <vector>

namespace {

using tgraph::Index;
using namespace tgraph::detail;
using Random = std::mt19937;

template <class T, class A>
struct Target {
  using Element = T;
  using Arch = A;
};

using Targets = std::tuple<
#if XSIMD_WITH_AVX
    Target<float, xsimd::sse2>, Target<double, xsimd::sse2>,
#endif
#if XSIMD_WITH_AVX512F && XSIMD_WITH_FMA3_AVX2
    Target<float, xsimd::fma3<xsimd::avx2>>, Target<double, xsimd::fma3<xsimd::avx2>>,
#endif
    Target<float, xsimd::default_arch>, Target<double, xsimd::default_arch>>;

Index pick(Random& random, Index low, Index high) {
  return low + static_cast<Index>(std::uint64_t{random()} * static_cast<std::uint64_t>(high - low + 1) >> 32);
}

// The tensors that have a loop, as bits.
enum Has { a = 1, b = 2, c = 4, rows = a | c, columns = b | c, depth = a | b, batch = a | b | c };

struct Factor {
  Index size;
  int has;
};

Index& stride(Loop& loop, int tensor) { return tensor == 2 ? loop.out : loop.in[tensor]; }

/// A nest whose strides say only which tensors have each loop, as a planner would make it.
Nest outline(const std::vector<Factor>& factors) {
  Nest nest;
  for (const auto [size, has] : factors) nest.loops.push_back({{size, 0, size}, {has & a, has & b}, has & c});
  return nest;
}

/// Tensors for an outline, each in a random layout: permuted, and at times sliced, stepped or reversed.
template <class T>
struct Problem {
  static constexpr Index guard = 40;

  // Small whole numbers sum exactly in any order; fractions show the order.
  Problem(const Nest& loops, Random& random, bool whole_numbers) : nest(loops) {
    nest.accumulate = pick(random, 0, 1) == 1;
    for (int tensor = 0; tensor < 3; ++tensor) fill(tensor, lay_out(tensor, random), random, whole_numbers);
  }

  void fill(int tensor, Index count, Random& random, bool whole_numbers) {
    data[tensor] = std::vector<T>(static_cast<std::size_t>(count));
    for (T& x : data[tensor])
      x = whole_numbers ? static_cast<T>(pick(random, -4, 4)) : static_cast<T>(pick(random, -999, 999)) / 997;
    if (tensor == 2 && !nest.accumulate) std::ranges::fill(data[2], std::numeric_limits<T>::quiet_NaN());
  }

  /// The output's whole buffer, gaps and guards included, after `kernel(nest)`.
  template <class Kernel>
  std::vector<T> result(Kernel kernel) const {
    std::vector<T> out = data[2];
    Nest bound = nest;
    bound.in[0] = data[0].data() + origin[0];
    bound.in[1] = data[1].data() + origin[1];
    bound.out = out.data() + origin[2];
    kernel(bound);
    return out;
  }

  Index lay_out(int tensor, Random& random) {
    std::vector<int> order(static_cast<std::size_t>(nest.loops.size()));
    std::iota(order.begin(), order.end(), 0);
    if (pick(random, 0, 2) > 0) std::shuffle(order.begin(), order.end(), random);
    Index extent = pick(random, 0, 7) == 0 ? 2 : 1;
    // Operands have no guards, so that a sanitizer sees a read past either end.
    const Index margin = tensor == 2 ? guard : 0;
    origin[tensor] = margin;
    for (const int position : order) {
      Loop& loop = nest.loops[position];
      if (stride(loop, tensor) == 0) continue;
      const Index size = std::max<Index>(loop.range.size, 1);
      const bool reversed = pick(random, 0, 15) == 0;
      stride(loop, tensor) = reversed ? -extent : extent;
      if (reversed) origin[tensor] += (size - 1) * extent;
      extent *= size + (pick(random, 0, 3) == 0 ? 1 : 0);
    }
    return extent + 2 * margin;
  }

  Nest nest;
  std::vector<T> data[3];
  Index origin[3];
};

template <class T>
bool same_bits(const std::vector<T>& x, const std::vector<T>& y) {
  return std::memcmp(x.data(), y.data(), x.size() * sizeof(T)) == 0;
}

template <class T>
bool same_values(const std::vector<T>& x, const std::vector<T>& y) {
  return std::ranges::equal(x, y, [](T p, T q) { return p == q || (std::isnan(p) && std::isnan(q)); });
}

/// Runs the tuned kernel in the scratch that was planned for `planned`, between guard bytes.
template <class Tested, class T = typename Tested::Element>
std::vector<T> tuned(const Problem<T>& problem, const Nest& planned, int workers) {
  constexpr Index guard = 4 * alignment;
  constexpr std::byte mark{0xff};  // also a NaN, should anything unset be used
  const Index bytes = cpu::contract_scratch<T, typename Tested::Arch>(planned, workers);
  std::vector<std::byte, xsimd::aligned_allocator<std::byte, alignment>> scratch(
      static_cast<std::size_t>(bytes + 2 * guard), mark);
  TeamExecutor executor(workers);
  std::vector<T> out = problem.result([&](const Nest& nest) {
    cpu::contract<T, typename Tested::Arch>(nest, executor, scratch.data() + guard, bytes);
  });
  REQUIRE(std::count(scratch.begin(), scratch.begin() + guard, mark) == guard);
  REQUIRE(std::count(scratch.end() - guard, scratch.end(), mark) == guard);
  return out;
}

template <class Tested>
void check(const Nest& nest, const Nest& planned, Random& random) {
  using T = typename Tested::Element;
  const Problem<T> problem(nest, random, true);
  const auto workers = static_cast<int>(pick(random, 1, 3));
  REQUIRE(same_values(tuned<Tested>(problem, planned, workers), problem.result(cpu::contract_reference<T>)));
}

Nest random_outline(Random& random) {
  constexpr int kinds[] = {rows,  rows,  rows,  columns, columns, columns, depth,
                           depth, depth, batch, a,       b,       c,       0};
  std::vector<Factor> factors;
  Index room = 60'000;
  for (Index count = pick(random, 0, 7); count > 0; --count) {
    const Index most = std::min<Index>(room, pick(random, 0, 1) == 0 ? 5 : 50);
    const Index size = pick(random, 0, 40) == 0 ? 0 : pick(random, 1, most);
    factors.push_back({size, kinds[pick(random, 0, std::ssize(kinds) - 1)]});
    room /= std::max<Index>(size, 1);
  }
  return outline(factors);
}

/// Each crosses the edge of a block or a task in some direction.
const std::vector<Factor> large[] = {
    {{410, rows}, {35, columns}, {40, depth}},
    {{19, rows}, {37, columns}, {600, depth}},
    {{14, rows}, {1700, columns}, {17, depth}},
    {{1, rows}, {700, columns}, {530, depth}},
    {{900, rows}, {2, columns}, {270, depth}},
    {{3, rows}, {9, rows}, {2, columns}, {24, columns}, {11, depth}, {29, depth}},
    {{7, batch}, {11, batch}, {13, rows}, {20, columns}, {21, depth}},
    {{3, batch}, {100'000, depth}},
    {{13, rows}, {70, columns}, {2100, depth}},
    {{7, rows}, {301, columns}, {263, depth}},
    {{300, rows}, {270, columns}, {260, depth}},
};

/// Channels last, with either operand as the maps, and at times with groups or an addend. Its sizes leave
/// tiles, vectors and blocks incomplete.
Problem<float> convolution(Nest& planned, Random& random) {
  const int maps = static_cast<int>(pick(random, 0, 1)), filters = 1 - maps;
  const int across = maps == 0 ? rows : columns;
  const Index outputs = pick(random, 32, 70), channels = pick(random, 32, 50);
  const Index width = pick(random, 9, 12), height = pick(random, 7, 12);
  enum { group, image, y, x, output, tap_y, tap_x, channel };
  planned = outline({{pick(random, 0, 3) == 0 ? 2 : 1, batch},
                     {2, across},
                     {height, across},
                     {width, across},
                     {outputs, across ^ depth},
                     {3, depth},
                     {3, depth},
                     {channels, depth}});
  Problem<float> problem(planned, random, false);
  auto& loops = problem.nest.loops;
  const auto lay_out = [&](int tensor, std::initializer_list<int> order) {
    Index extent = 1;
    for (const int f : order) {
      stride(loops[f], tensor) = extent;
      extent *= loops[f].range.size + (tensor == maps && (f == x || f == y) ? 2 : 0);
    }
    problem.origin[tensor] = tensor == 2 ? problem.guard : 0;
    problem.fill(tensor, extent + 2 * problem.origin[tensor], random, false);
  };
  lay_out(maps, {channel, group, x, y, image});
  lay_out(filters, {output, channel, tap_x, tap_y, group});
  lay_out(2, {output, group, x, y, image});
  loops[tap_x].in[maps] = loops[x].in[maps];
  loops[tap_y].in[maps] = loops[y].in[maps];
  if (pick(random, 0, 2) > 0) {
    problem.nest.in[2] = problem.data[filters].data();
    loops[output].in[2] = 1;
    loops[x].in[2] = pick(random, 0, 2) == 0 ? outputs : 0;
  }
  return problem;
}

}  // namespace

TEST_CASE("the reference contraction sums products over the loops that the output lacks") {
  const int left[] = {1, 2, 3, 4, 5, 6}, right[] = {1, 10, 100};
  int out[] = {7, 8};
  Nest nest{{{{3}, {1, 1}, 0}, {{2}, {3, 0}, 1}}, {left, right}, out};
  cpu::contract_reference<int>(nest);
  CHECK((out[0] == 321 && out[1] == 654));
  nest.accumulate = true;
  cpu::contract_reference<int>(nest);
  CHECK((out[0] == 642 && out[1] == 1308));
  nest.accumulate = false;
  nest.loops[0].range.size = 0;
  cpu::contract_reference<int>(nest);
  CHECK((out[0] == 0 && out[1] == 0));
}

TEMPLATE_LIST_TEST_CASE("contract equals the reference on random nests", "", Targets) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Nest nest = random_outline(random);
    check<TestType>(nest, nest, random);
  }
}

TEMPLATE_LIST_TEST_CASE("contract equals the reference across blocks and tasks", "", Targets) {
  for (unsigned seed = 0; seed < 6 * std::size(large); ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Nest nest = outline(large[seed % std::size(large)]);
    check<TestType>(nest, nest, random);
  }
}

TEMPLATE_LIST_TEST_CASE("contract multiplies a vector and a matrix in any layout", "", Targets) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const int side = seed % 2 == 0 ? rows : columns;
    const Nest nest =
        outline({{pick(random, 64, 150), side}, {pick(random, 64, 150), depth}, {pick(random, 1, 3), batch}});
    check<TestType>(nest, nest, random);
  }
}

TEMPLATE_LIST_TEST_CASE("contract multiplies a few lines and a large matrix in any layout", "", Targets) {
  using T = typename TestType::Element;
  int dots = 0, sums = 0;
  for (unsigned seed = 0; seed < 72; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const int few = seed % 3 == 0 ? columns : rows;
    const Nest nest = outline(
        {{pick(random, 256, 300), few ^ depth}, {pick(random, 257, 300), depth}, {1 + seed % 9, few}});
    const Problem<T> problem(nest, random, true);
    const cpu::gemm::Product<T> product(problem.nest, few == columns);
    dots += cpu::gemm::SkinnyDots<T, typename TestType::Arch>::suits(product);
    sums += cpu::gemm::SkinnySums<T, typename TestType::Arch>::suits(product);
    REQUIRE(same_values(tuned<TestType>(problem, nest, 2), problem.result(cpu::contract_reference<T>)));
  }
  CHECK((dots > 0 && sums > 0));
}

TEMPLATE_LIST_TEST_CASE("contract adds an addend once, whether or not it is one row", "", Targets) {
  using T = typename TestType::Element;
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Nest nest = seed % 10 == 0 ? outline(large[seed / 10 % std::size(large)]) : random_outline(random);
    Problem<T> problem(nest, random, true);
    std::vector<T> addend(problem.data[2].size());
    for (T& x : addend) x = static_cast<T>(pick(random, -4, 4));
    problem.nest.in[2] = addend.data() + problem.origin[2];
    for (Loop& loop : problem.nest.loops) {
      const bool has_it = seed % 4 == 3 ? pick(random, 0, 1) == 0 : loop.in[0] == 0 && loop.in[1] != 0;
      loop.in[2] = has_it ? loop.out : 0;
    }
    REQUIRE(same_values(tuned<TestType>(problem, nest, 2), problem.result([](const Nest& bound) {
      cpu::contract_reference<T>(bound);
      cpu::copy_reference<T>(addend_of(bound));
    })));
  }
}

TEMPLATE_LIST_TEST_CASE("the kernel for one row is right for every layout that it takes", "", Targets) {
  using T = typename TestType::Element;
  using OneRow = cpu::OneRow<T, typename TestType::Arch>;
  int taken = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const int side = seed % 2 == 0 ? rows : columns;
    const Nest nest = outline({{pick(random, 1, seed % 3 == 0 ? 1 : 3), depth},
                               {pick(random, 1, 40), depth},
                               {pick(random, 1, 2), seed % 5 == 0 ? batch : side},
                               {pick(random, 1, seed % 7 == 0 ? 3 : 90), side}});
    Problem<T> problem(nest, random, true);
    const std::vector<T> addend =
        Problem<T>(outline({{std::ssize(problem.data[2]), depth}}), random, true).data[0];
    if (seed % 4 < 2) problem.nest.in[2] = addend.data() + problem.origin[2];
    for (Loop& loop : problem.nest.loops) loop.in[2] = seed % 4 < 2 && pick(random, 0, 7) > 0 ? loop.out : 0;
    if (!OneRow::suits(problem.nest)) continue;
    ++taken;
    const std::vector<T> expected = problem.result([](const Nest& bound) {
      cpu::contract_reference<T>(bound);
      if (bound.in[2] != nullptr) cpu::copy_reference<T>(addend_of(bound));
    });
    REQUIRE(same_values(problem.result([](const Nest& bound) { OneRow::multiply({bound}); }), expected));
    REQUIRE(same_values(problem.result([](const Nest& bound) {
      Call call{bound};
      OneRow::prepare(call)(call);
    }),
                        expected));
  }
  CHECK(taken > 200);
}

TEMPLATE_LIST_TEST_CASE("contract fits planned scratch when sizes shrink or strides vanish", "", Targets) {
  for (unsigned seed = 0; seed < 320; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Nest planned =
        seed % 10 == 0 ? outline(large[seed / 10 % std::size(large)]) : random_outline(random);
    Nest nest = planned;
    for (Loop& loop : nest.loops) {
      if (pick(random, 0, 2) == 0)
        loop.range.size = std::min(loop.range.size, pick(random, 1, loop.range.size + 1));
    }
    using T = typename TestType::Element;
    using Arch = typename TestType::Arch;
    REQUIRE(cpu::contract_scratch<T, Arch>(nest, 3) <= cpu::contract_scratch<T, Arch>(planned, 3));
    for (Loop& loop : nest.loops) {
      if (pick(random, 0, 2) == 0) stride(loop, static_cast<int>(pick(random, 0, 2))) = 0;
    }
    check<TestType>(nest, planned, random);
  }
}

TEMPLATE_LIST_TEST_CASE("contract gives the same bits for any number of workers", "", Targets) {
  for (unsigned seed = 0; seed < 3 * std::size(large); ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Nest nest = outline(large[seed % std::size(large)]);
    const Problem<typename TestType::Element> problem(nest, random, false);
    const auto alone = tuned<TestType>(problem, nest, 1);
    for (const int workers : {2, 3, 7}) REQUIRE(same_bits(tuned<TestType>(problem, nest, workers), alone));
  }
}

TEMPLATE_LIST_TEST_CASE("a 3 x 3 convolution is near the reference, for any number of workers", "", Targets) {
  using T = typename TestType::Element;
  if constexpr (std::same_as<T, float>) {
    int recognised = 0;
    for (unsigned seed = 0; seed < 12; ++seed) {
      CAPTURE(seed);
      Random random(seed);
      Nest planned;
      const Problem<T> problem = convolution(planned, random);
      recognised += cpu::winograd::Convolution::of(problem.nest).has_value();
      const auto alone = tuned<TestType>(problem, planned, 1);
      const auto expected = problem.result([](const Nest& bound) {
        cpu::contract_reference<T>(bound);
        if (bound.in[2] != nullptr) cpu::copy_reference<T>(addend_of(bound));
      });
      // The largest outputs are above 20. The guards stay as they were, NaN or not.
      REQUIRE(std::ranges::equal(alone, expected, [&](const T& found, const T& truth) {
        const Index place = &truth - expected.data();
        const bool is_guard = place < problem.guard || place >= std::ssize(expected) - problem.guard;
        return std::abs(found - truth) < 2e-4F || (is_guard && std::isnan(found) && std::isnan(truth));
      }));
      for (const int workers : {2, 7}) REQUIRE(same_bits(tuned<TestType>(problem, planned, workers), alone));
    }
    CHECK(recognised >= 10);
  }
}

TEST_CASE("an offset in a convolution's inputs costs no more bits than in a direct sum") {
  constexpr Index side = 30, channels = 64, wide = side + 2;
  Random random(1);
  std::normal_distribution<float> normal;
  std::vector<float> maps(wide * wide * channels), filters(9 * channels * channels),
      out(side * side * channels);
  for (float& x : maps) x = 3000 + normal(random);
  for (float& x : filters) x = std::round(normal(random) * 4096) / 4096;
  for (std::size_t i = 0, tap = channels * channels; i < tap; ++i) {
    filters[i] = 0;
    for (std::size_t k = 1; k < 9; ++k) filters[i] -= filters[k * tap + i];
  }
  const Nest nest{.loops = {{{side}, {wide * channels}, side * channels},
                            {{side}, {channels}, channels},
                            {{channels}, {0, 1}, 1},
                            {{3}, {wide * channels, 3 * channels * channels}},
                            {{3}, {channels, channels * channels}},
                            {{channels}, {1, channels}}},
                  .in = {maps.data(), filters.data()},
                  .out = out.data()};
  REQUIRE(cpu::winograd::Convolution::of(nest).has_value());
  const Index bytes = cpu::contract_scratch<float>(nest, 1);
  std::vector<std::byte, xsimd::aligned_allocator<std::byte, 64>> scratch(static_cast<std::size_t>(bytes));
  TeamExecutor executor(1);
  cpu::contract<float>(nest, executor, scratch.data(), bytes);

  const std::vector<double> exact_maps(maps.begin(), maps.end()),
      exact_filters(filters.begin(), filters.end());
  std::vector<double> truth(out.size());
  cpu::contract_reference<double>({nest.loops, {exact_maps.data(), exact_filters.data()}, truth.data()});
  const auto error = [&] {
    return std::transform_reduce(out.begin(), out.end(), truth.begin(), 0.0, std::plus<>{},
                                 [](double x, double y) { return std::abs(x - y); });
  };
  const double transformed = error();
  // One row at a time is too little for Winograd's algorithm.
  for (Index row = 0; row < side; ++row) {
    Nest part{nest.loops,
              {maps.data() + row * wide * channels, filters.data()},
              out.data() + row * side * channels};
    part.loops[0].range.size = 1;
    cpu::contract<float>(part, executor, scratch.data(), bytes);
  }
  CHECK(transformed < error() / 2);
}

TEST_CASE("contraction scratch shrinks with the extents and is bounded") {
  const auto bytes = [](Index size, int workers) {
    return cpu::contract_scratch<float>(outline({{size, rows}, {size, columns}, {size, depth}}), workers);
  };
  CHECK(bytes(0, 2) == 0);
  // One panel of b and the offsets of its columns, which grow with the vectors, and little else.
  CHECK(bytes(8, 64) <= (cpu::gemm::Tile<float, xsimd::default_arch>::columns * (8 * 4 + 16) + 1536));
  CHECK(bytes(100'000, 2) <= 1024 * 1024);
  CHECK(bytes(100'000, 24) <= 3 * 1024 * 1024);
}
