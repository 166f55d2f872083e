// The elementwise kernels against their references.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <tgraph/cpu/map.hpp>
#include <tuple>
#include <vector>

#include "cpu/nests.hpp"

namespace {

using namespace nests;
using namespace tgraph;
using namespace tgraph::detail;

struct MultiplyAdd {
  template <class Out, class V>
  static V apply(V a, V b, V c) {
    return a * b + c;
  }
};

struct Subtract {
  template <class Out, class V>
  static V apply(V a, V b) {
    return a - b;
  }
};

struct Divide {
  template <class Out, class V>
  static V apply(V a, V b) {
    return a / b;
  }
};

struct Less {
  template <class Out, class V>
  static bool apply(V a, V b) {
    return a < b;
  }
};

struct Where {
  template <class Out, class V>
  static V apply(bool condition, V a, V b) {
    return condition ? a : b;
  }
};

struct Cast {
  template <class Out, class V>
  static Out apply(V x) {
    return static_cast<Out>(x);
  }
};

struct Curve {
  template <class Out, class V>
  static V apply(V x) {
    using std::exp;
    return x * exp(x) + x * x * Out{0.3F};
  }
};

template <class T>
Buffer<T> input(Nest& nest, int tensor, Random& random, Index low) {
  drop_loops(nest, tensor, random, 4);
  return {nest, tensor, random, low, 4};
}

/// Makes in[0] the output itself.
Nest in_place(Nest nest) {
  nest.in[0] = nest.out;
  for (Loop& loop : nest.loops) loop.in[0] = loop.out;
  return nest;
}

using Kernel = void (*)(const Nest&, Executor&);

template <class Out, class First, class... Rest>
void check(Kernel kernel, void (*reference)(const Nest&), Index low = -4) {
  for (unsigned seed = 0; seed < 450; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Nest nest = random_outline(random, seed);
    int k = 0;
    const auto next = [&]<class T>(T) { return input<T>(nest, k++, random, low); };
    std::tuple inputs{next(First{}), next(Rest{})...};
    k = 0;
    std::apply([&](auto&... buffer) { ((nest.in[k++] = buffer.data()), ...); }, inputs);
    const Buffer<Out> out(nest, output, random);
    REQUIRE(agrees(out, nest, random, kernel, reference));
    if constexpr (std::is_same_v<Out, First>) {
      REQUIRE(agrees(
          out, nest, random,
          [&](const Nest& bound, Executor& executor) { kernel(in_place(bound), executor); },
          [&](const Nest& bound) { reference(in_place(bound)); }));
    }
  }
}

template <class F, class Arch, class Out, class... In>
void check_map(Index low = -4) {
  check<Out, In...>(cpu::map<F, Arch, Out, In...>, cpu::map_reference<F, Out, In...>, low);
}

}  // namespace

TEST_CASE("the reference map broadcasts and accumulates") {
  const i32 a[] = {10, 20, 30, 40, 50, 60}, b[] = {1, 2};
  std::vector<i32> out(6, 100);
  Nest nest{{{{2}, {3, 1}, 1}, {{3}, {1, 0}, 2}}, {a, b}, out.data()};
  cpu::map_reference<Subtract, i32, i32, i32>(nest);
  CHECK(out == std::vector{9, 38, 19, 48, 29, 58});
  nest.accumulate = true;
  cpu::fill_reference(nest, 1);
  CHECK(out == std::vector{10, 39, 20, 49, 30, 59});
}

TEMPLATE_LIST_TEST_CASE("map on batches equals the reference", "", Archs) {
  check_map<MultiplyAdd, TestType, f32, f32, f32, f32>();
  check_map<Subtract, TestType, f64, f64, f64>();
}

TEMPLATE_LIST_TEST_CASE("map on scalars equals the reference", "", Archs) {
  check_map<Where, TestType, f32, bool, f32, f32>();
  check_map<Less, TestType, bool, f64, f64>();
  check_map<Cast, TestType, f32, f64>();
}

TEST_CASE("map never divides by its own padding") {
  check_map<Divide, xsimd::default_arch, i64, i64, i64>(1);
}

TEMPLATE_TEST_CASE("copy and fill equal their references", "", f32, f64, i32, i64, bool) {
  using T = TestType;
  check<T, T>(cpu::copy<T>, cpu::copy_reference<T>);
  check<T, T>([](const Nest& nest, Executor& executor) { cpu::fill(nest, T{1}, executor); },
              [](const Nest& nest) { cpu::fill_reference(nest, T{1}); });
}

TEMPLATE_LIST_TEST_CASE("an element's bits depend on neither its position nor the workers", "", Archs) {
  constexpr Kernel curve = cpu::map<Curve, TestType, f32, f32>;
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Nest nest = random_outline(random, seed);
    Buffer<f32> in = input<f32>(nest, 0, random, 0);
    in.roughen(random);
    nest.in[0] = in.data();
    const Buffer<f32> out(nest, output, random);
    REQUIRE(ignores_workers(out, nest, curve));
    REQUIRE(agrees(out, nest, random, curve, [&](const Nest& bound) {
      Backwards alone(1);
      Nest single{.accumulate = bound.accumulate};
      cpu::strided::for_each_point(bound, cpu::strided::any_loop, {}, [&](const cpu::strided::Offsets& at) {
        single.in[0] = in.data() + at.in[0];
        single.out = static_cast<f32*>(bound.out) + at.out;
        curve(single, alone);
      });
    }));
  }
}

TEST_CASE("only a large map leaves the calling thread") {
  std::vector<f32> data(100'000);
  Backwards executor(4);
  cpu::fill({{{{30'000}, {}, 1}}, {}, data.data()}, 1.0F, executor);
  CHECK(executor.runs() == 0);
  cpu::fill({{{{100'000}, {}, 1}}, {}, data.data()}, 1.0F, executor);
  CHECK(executor.runs() == 1);
}
