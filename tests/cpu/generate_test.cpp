// Generated tensors depend on global positions alone.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <tgraph/cpu/generate.hpp>
#include <vector>

#include "cpu/nests.hpp"

using namespace nests;
using namespace tgraph;
using namespace tgraph::detail;

TEMPLATE_TEST_CASE("iota counts from the range's offset", "", f32, f64, i32, i64) {
  std::vector<TestType> out(5, 1);
  Nest nest{{{{3, 10, 20}, {}, 2}}, {}, out.data()};
  cpu::iota<TestType>(nest);
  CHECK(out == std::vector<TestType>{10, 1, 11, 1, 12});
  nest.accumulate = true;
  nest.loops[0].range.size = 2;
  cpu::iota<TestType>(nest);
  CHECK(out == std::vector<TestType>{20, 1, 22, 1, 12});
}

TEST_CASE("uniform numbers elements in row-major order over the whole tensor") {
  const i64 key = -5;
  const auto draw = [](std::uint64_t n) { return random_unit(static_cast<std::uint64_t>(key), n); };
  std::vector<f32> out(4);
  Backwards executor(1);
  // Rows 1 and 2 and columns 3 and 4 of a 4 by 10 matrix, stored transposed.
  cpu::uniform<f32>({{{{2, 1, 4}, {}, 1}, {{2, 3, 10}, {}, 2}}, {&key}, out.data()}, executor);
  CHECK(out == std::vector{draw(13), draw(23), draw(14), draw(24)});
}

TEMPLATE_TEST_CASE("uniform equals the reference on random pieces", "", f32, f64) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Nest nest = random_outline(random, seed);
    for (Loop& loop : nest.loops) {
      loop = {loop.range, {}, 1};
      if (one_in(random, 2)) continue;
      loop.range.offset = pick(random, 0, 3);
      loop.range.global += loop.range.offset + pick(random, 0, 3);
    }
    const i64 key = pick(random, -1000, 1000);
    nest.in[0] = &key;
    const Buffer<TestType> out(nest, output, random);
    REQUIRE(agrees(out, nest, random, cpu::uniform<TestType>, cpu::uniform_reference<TestType>));
    REQUIRE(ignores_workers(out, nest, cpu::uniform<TestType>));
  }
}
