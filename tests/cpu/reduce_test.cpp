// Reductions and dot products against their references.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>
#include <tgraph/cpu/reduce.hpp>
#include <vector>

#include "cpu/nests.hpp"

namespace {

using namespace nests;
using namespace tgraph;
using namespace tgraph::detail;

template <class T>
void check(void (*kernel)(const Nest&, Executor&), void (*reference)(const Nest&), Index largest) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Nest nest = random_outline(random, seed);
    drop_loops(nest, 0, random, 8);
    drop_loops(nest, 1, random, 8);
    drop_loops(nest, output, random, 2);
    Buffer<T> a(nest, 0, random, -largest, largest), b(nest, 1, random);
    const Buffer<T> out(nest, output, random);
    nest.in[0] = a.data();
    nest.in[1] = b.data();
    if constexpr (std::floating_point<T>) {
      if (one_in(random, 4)) a.any(random) = std::numeric_limits<T>::quiet_NaN();
      if (one_in(random, 8)) a.any(random) = -std::numeric_limits<T>::infinity();
    }
    REQUIRE(agrees(out, nest, random, kernel, reference));
    if constexpr (std::floating_point<T>) {
      if (seed % 16 != 0) continue;
      a.roughen(random);
      REQUIRE(ignores_workers(out, nest, kernel));
    }
  }
}

template <class T, Reduction R, class Arch = xsimd::default_arch>
void check_reduce() {
  // Sums of floats must stay exact; other reductions need distinct values, and integer sums may wrap.
  const Index largest = R == Reduction::sum && std::floating_point<T> ? 4 : 1'000'000'000;
  check<T>(cpu::reduce<T, R, Arch>, cpu::reduce_reference<T, R>, largest);
}

template <class T, Reduction R>
T of_nothing() {
  T out{7};
  Backwards executor(2);
  cpu::reduce<T, R>({{{{0}, {1}, 0}}, {}, &out}, executor);
  return out;
}

}  // namespace

TEST_CASE("the reference reductions fold the loops that the output lacks") {
  const f32 in[] = {1, 5, 3, 4, 2, 6};
  std::vector<f32> out(2);
  Nest nest{{{{3}, {1, 1}, 0}, {{2}, {3, 0}, 1}}, {in, in}, out.data()};
  cpu::reduce_reference<f32, Reduction::sum>(nest);
  CHECK(out == std::vector<f32>{9, 12});
  cpu::dot_reference<f32>(nest);
  CHECK(out == std::vector<f32>{35, 32});
  cpu::reduce_reference<f32, Reduction::min>(nest);
  CHECK(out == std::vector<f32>{1, 2});
  nest.accumulate = true;
  cpu::reduce_reference<f32, Reduction::max>(nest);
  CHECK(out == std::vector<f32>{6, 8});
}

TEMPLATE_LIST_TEST_CASE("f32 reductions equal their references", "", Archs) {
  check_reduce<f32, Reduction::sum, TestType>();
  check_reduce<f32, Reduction::max, TestType>();
  check<f32>(cpu::dot<f32, TestType>, cpu::dot_reference<f32>, 4);
}

TEST_CASE("reductions of other types equal their references") {
  check_reduce<f64, Reduction::min>();
  check_reduce<i32, Reduction::sum>();
  check_reduce<i64, Reduction::max>();
  check<f64>(cpu::dot<f64>, cpu::dot_reference<f64>, 4);
}

TEST_CASE("an empty reduction gives the identity") {
  CHECK(of_nothing<f32, Reduction::sum>() == 0);
  CHECK(of_nothing<f32, Reduction::max>() == -std::numeric_limits<f32>::infinity());
  CHECK(of_nothing<f64, Reduction::min>() == std::numeric_limits<f64>::infinity());
  CHECK(of_nothing<i64, Reduction::max>() == std::numeric_limits<i64>::lowest());
}

TEST_CASE("max keeps a NaN from any position") {
  Backwards executor(1);
  for (std::size_t position = 0; position < 77; ++position) {
    std::vector<f32> in(77, 1);
    in[position] = std::numeric_limits<f32>::quiet_NaN();
    f32 out = 0;
    cpu::reduce<f32, Reduction::max>({{{{77}, {1}, 0}}, {in.data()}, &out}, executor);
    REQUIRE(std::isnan(out));
  }
}

TEST_CASE("long f32 sums stay accurate") {
  // Equal terms are the hard case: every addition rounds the same way.
  const std::vector<f32> in(10'000'000, 0.1F);
  Backwards executor(2);
  for (const Index columns : {1, 3, 768}) {
    CAPTURE(columns);
    const Index rows = std::ssize(in) / columns;
    std::vector<f32> out(static_cast<std::size_t>(columns));
    cpu::reduce<f32, Reduction::sum>({{{{rows}, {columns}, 0}, {{columns}, {1}, 1}}, {in.data()}, out.data()},
                                     executor);
    const f64 exact = static_cast<f64>(rows) * f64{0.1F};
    for (const f32 sum : out) REQUIRE(std::abs(f64{sum} - exact) <= 1e-6 * exact);
  }
}
