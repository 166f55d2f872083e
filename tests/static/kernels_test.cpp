// The kernels for nests of constants, beside the plain references.
#include <catch2/catch_test_macros.hpp>
#include <tgraph/cpu/contract.hpp>
#include <tgraph/cpu/reduce.hpp>
#include <tgraph/static/kernels.hpp>
#include <vector>

using namespace tgraph::detail;
using fixed::Adds, fixed::Axes, fixed::Offset, fixed::Terms;
using tgraph::f32, tgraph::f64, tgraph::Reduction;

namespace {

/// Slot 1 holds a size that is below its most.
constexpr Offset slots[] = {0, 5};

constexpr Axes axes(std::initializer_list<fixed::Axis> list) {
  Axes all;
  for (const fixed::Axis& axis : list) all.add(axis);
  return all;
}

/// Tensors of just the sizes that a nest needs, of values whose sums are exact.
template <class T>
struct Tensors {
  Tensors(const Axes& loops, bool adds) {
    fixed::Strides last;
    for (int i = 0; i < loops.count; ++i) {
      const auto [size, step] = loops[i];
      nest.loops.push_back({{size(slots)}, {step.in[0], step.in[1], step.in[2]}, step.out});
      last = last.after(size(slots) - 1, step);
    }
    const auto values = [](Offset count, std::uint64_t key) {
      std::vector<T> made;
      while (std::ssize(made) < count)
        made.push_back((static_cast<T>(random_bits(key, made.size()) % 17) - 8) / (std::integral<T> ? 1 : 8));
      return made;
    };
    for (std::size_t k = 0; k < 3; ++k) nest.in[k] = (in[k] = values(last.in[k] + 1, k)).data();
    expected = out = values(last.out + 1, 3);
    nest.out = expected.data();
    nest.accumulate = adds;
  }

  std::vector<T> in[3], out, expected;
  Nest nest;
};

template <class T, Axes Loops, Adds Mode = Adds::never>
void check_product() {
  for (const bool told : {false, true}) {
    Tensors<T> t(Loops, Mode == Adds::always || (Mode == Adds::if_told && told));
    cpu::contract_reference<T>(t.nest);
    cpu::copy_reference<T>(addend_of(t.nest));
    fixed::Reduce<T, Reduction::sum, Terms::products_and_addend, Loops, Mode>::run(
        slots, told, t.out.data(), t.in[0].data(), t.in[1].data(), t.in[2].data());
    CHECK(t.out == t.expected);
  }
}

/// [m, k] x [k, n], or with `transposed`, [n, k]; and a bias.
constexpr Axes matrices(fixed::Count m, Offset k, Offset n, bool transposed = false) {
  return axes(
      {{m, {{k, 0, 0}, n}}, {{k}, {{1, transposed ? 1 : n, 0}, 0}}, {{n}, {{0, transposed ? k : 1, 1}, 1}}});
}

template <class T, Reduction R, Axes Loops>
void check_reduction() {
  Tensors<T> t(Loops, false);
  const auto run = [&] {
    fixed::Reduce<T, R, Terms::plain, Loops, Adds::never>::run(slots, false, t.out.data(), t.in[0].data(),
                                                               nullptr, nullptr);
  };
  cpu::reduce_reference<T, R>(t.nest);
  run();
  CHECK(t.out == t.expected);
  for (T& term : t.in[0]) {
    const T before = std::exchange(term, std::numeric_limits<T>::quiet_NaN());
    run();
    CHECK(std::ranges::count_if(t.out, [](T x) { return std::isnan(x); }) == 1);
    term = before;
  }
}

template <class T, fixed::Widths Way, Axes Loops, Adds Mode>
void check_map() {
  Tensors<T> t(Loops, Mode != Adds::never);
  cpu::map_reference<Sub, T, T, T>(t.nest);
  fixed::MapOf<Sub, Way, Loops, Mode, T, T, T>::run(slots, true, t.out.data(), t.in[0].data(),
                                                    t.in[1].data());
  CHECK(t.out == t.expected);
}

}  // namespace

TEST_CASE("a static product takes any sizes and layouts", "[static]") {
  check_product<f32, matrices({1}, 11, 127)>();
  check_product<f32, matrices({1}, 9, 8), Adds::always>();
  check_product<f32, matrices({7}, 5, 44), Adds::if_told>();
  check_product<f64, matrices({9, 1}, 3, 10)>();
  check_product<f32, matrices({2}, 37, 19, true), Adds::if_told>();
  check_product<f64, matrices({1}, 16, 9, true)>();
  check_product<f32, matrices({5}, 2, 3)>();
  check_product<tgraph::i32, matrices({3}, 50, 5, true), Adds::if_told>();
  check_product<tgraph::i64, matrices({1}, 50, 1)>();
  // The result transposed; a convolution with its channels first, and a stride; and one for each channel.
  check_product<f32, axes({{{3}, {{4, 0, 1}, 1}}, {{4}, {{1, 20, 0}, 0}}, {{20}, {{0, 1, 0}, 3}}})>();
  check_product<
      f32,
      axes({{{5}, {{0, 6, 1}, 9}}, {{9}, {{2, 0, 0}, 1}}, {{2}, {{20, 3, 0}, 0}}, {{3}, {{1, 1, 0}, 0}}})>();
  check_product<f32, axes({{{4}, {{18, 0, 0}, 18}}, {{18}, {{1, 1, 1}, 1}}, {{7, 1}, {{18, 18, 0}, 0}}})>();
}

TEST_CASE("a static reduction takes any layout, and hands NaN on", "[static]") {
  constexpr Axes rows = axes({{{17}, {{21}, 1}}, {{21}, {{1}, 0}}}),
                 columns = axes({{{21}, {{1}, 1}}, {{6}, {{21}, 0}}});
  check_reduction<f32, Reduction::sum, rows>();
  check_reduction<f32, Reduction::max, rows>();
  check_reduction<f64, Reduction::min, columns>();
  check_reduction<f32, Reduction::sum, axes({{{100}, {{1}, 0}}})>();
}

TEST_CASE("a long static sum keeps its precision", "[static]") {
  const std::vector<f32> terms(1'000'000, 0.1F);
  f32 sums[5] = {};
  using enum Reduction;
  fixed::Reduce<f32, sum, Terms::plain, axes({{{1'000'000}, {{1}, 0}}}), Adds::never>::run(
      slots, false, sums, terms.data(), nullptr, nullptr);
  fixed::Reduce<f32, sum, Terms::plain, axes({{{250'000}, {{4}, 0}}, {{4}, {{1}, 1}}}), Adds::never>::run(
      slots, false, sums + 1, terms.data(), nullptr, nullptr);
  CHECK(std::abs(sums[0] - 100'000) < 1);
  CHECK(std::abs(sums[4] - 25'000) < 0.25F);
  check_product<f32, matrices({2}, 2501, 9), Adds::if_told>();
}

TEST_CASE("a static map covers rows of any length", "[static]") {
  using enum fixed::Widths;
  constexpr Axes long_rows = axes({{{2}, {{159, 1}, 159}}, {{159}, {{1, 0}, 1}}});
  check_map<f32, cheap, long_rows, Adds::never>();
  check_map<f32, costly, long_rows, Adds::if_told>();
  check_map<f64, one, axes({{{11}, {{3, 1}, 2}}}), Adds::always>();
  check_map<f32, cheap, axes({{{40, 1}, {{1, 1}, 1}}}), Adds::always>();
  check_map<f64, costly, Axes{}, Adds::never>();
}
