// 16-bit storage: vector conversions against scalar ones, and kernels against themselves on widened values.
#include <catch2/catch_template_test_macros.hpp>
#include <cmath>
#include <tgraph/cpu/contract.hpp>
#include <tgraph/cpu/gather.hpp>
#include <tgraph/cpu/map.hpp>
#include <tgraph/cpu/reduce.hpp>
#include <tgraph/tensor/memory.hpp>

#include "cpu/nests.hpp"

namespace {

using namespace nests;
using namespace tgraph;
using namespace tgraph::detail;

bool same(f32 a, f32 b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<int>(a) == std::bit_cast<int>(b);
}

template <class Half, class Arch>
void check_conversions() {
  std::vector<Half> halves;
  std::vector<f32> floats;  // each 16-bit value, and those around the ties of both types
  for (std::uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    halves.push_back(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
    for (const std::uint32_t low : {0U, 0xFFFU, 0x1000U, 0x1001U, 0x3000U, 0x7FFFU, 0x8000U, 0x8001U})
      floats.push_back(std::bit_cast<f32>(bits << 16U | low));
  }
  const auto converts = []<class To, class From>(To guard, const From* from, Index count) {
    std::vector<To> to(static_cast<std::size_t>(count + 2), guard);
    cpu::strided::convert_run<Arch>(to.data() + 1, dtype_of<To>, from, dtype_of<From>, count);
    return to.front() == guard && to.back() == guard &&
           std::equal(from, from + count, to.begin() + 1, [](f32 x, To y) { return same(To(x), y); });
  };
  CHECK(converts(7.0F, halves.data(), std::ssize(halves)));
  CHECK(converts(Half(7), floats.data(), std::ssize(floats)));
  for (Index count = 0; count <= 67; ++count) {
    CAPTURE(count);
    CHECK(converts(7.0F, &halves[0x3F80], count));
    CHECK(converts(Half(7), &floats[8 * 0x3F80], count));
  }
}

/// A tensor of whole numbers, which all three types hold exactly, and its twin in 16 bits.
template <class Half>
struct Twins {
  Twins(Nest& nest, int tensor, Random& random, Index largest) : extent(lay_out(nest, tensor, random)) {
    for (Index i = 0; i < extent.size; ++i)
      narrow.emplace_back(wide.emplace_back(static_cast<f32>(pick(random, -largest, largest))));
  }

  void* data(bool in_16_bits) {
    return in_16_bits ? static_cast<void*>(narrow.data() + extent.origin) : wide.data() + extent.origin;
  }

  Extent extent;
  std::vector<f32> wide;
  std::vector<Half> narrow;
};

/// Whether `kernel` gives the same values when some of its first `inputs` operands, or its result, are
/// narrow.
template <class Half>
bool ignores_storage(Nest nest, int inputs, bool writes_narrow, Random& random, const auto& kernel) {
  std::vector<Twins<Half>> in;
  in.reserve(max_operands);
  for (int k = 0; k < inputs; ++k) in.emplace_back(nest, k, random, writes_narrow ? 100 : 4);
  Twins<Half> expected(nest, output, random, 4);
  Twins<Half> actual = expected;
  const auto run = [&](Index narrow, Twins<Half>& out) {  // a bit for each tensor
    for (int k = 0; k <= inputs; ++k) {
      const bool is_half = (narrow >> k & 1) != 0;
      nest.stored[k < inputs ? k : max_operands] = is_half ? dtype_of<Half> : DType::f32;
      if (k < inputs) nest.in[k] = in[static_cast<std::size_t>(k)].data(is_half);
      if (k == inputs) nest.out = out.data(is_half);
    }
    Backwards executor(static_cast<int>(pick(random, 1, 4)));
    kernel(nest, executor);
  };
  const Index narrow = pick(random, 1, (1 << (inputs + int{writes_narrow})) - 1);
  run(0, expected);
  run(narrow, actual);
  if (narrow >> inputs == 0) return actual.wide == expected.wide;
  return std::ranges::equal(actual.narrow, expected.wide, [](f32 x, f32 y) { return x == Half(y); });
}

void for_each_nest(const auto& check) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    check(random_outline(random, seed), random);
  }
}

struct MultiplyAdd {
  template <class Out, class V>
  static V apply(V a, V b, V c) {
    return a * b + c;
  }
};

}  // namespace

TEMPLATE_LIST_TEST_CASE("vector conversions equal scalar ones", "", Archs) {
  check_conversions<bf16, TestType>();
  check_conversions<f16, TestType>();
}

TEMPLATE_TEST_CASE("map and copy read and write 16 bits", "", bf16, f16) {
  for_each_nest([](Nest nest, Random& random) {
    for (int k = 0; k < 3; ++k) drop_loops(nest, k, random, 4);
    REQUIRE(ignores_storage<TestType>(nest, 3, true, random,
                                      cpu::map<MultiplyAdd, xsimd::default_arch, f32, f32, f32, f32>));
    for (Loop& loop : nest.loops) loop.in[1] = loop.in[2] = 0;
    REQUIRE(ignores_storage<TestType>(nest, 1, true, random, cpu::copy<f32>));
  });
}

TEMPLATE_TEST_CASE("reduce and dot read 16 bits", "", bf16, f16) {
  for_each_nest([](Nest nest, Random& random) {
    drop_loops(nest, 0, random, 8);
    drop_loops(nest, 1, random, 8);
    drop_loops(nest, output, random, 2);
    REQUIRE(ignores_storage<TestType>(nest, 1, false, random, cpu::reduce<f32, Reduction::sum>));
    REQUIRE(ignores_storage<TestType>(nest, 1, false, random, cpu::reduce<f32, Reduction::max>));
    REQUIRE(ignores_storage<TestType>(nest, 2, false, random, cpu::dot<f32>));
  });
}

TEMPLATE_TEST_CASE("gather reads a 16-bit table", "", bf16, f16) {
  for_each_nest([](Nest nest, Random& random) {
    drop_loops(nest, 0, random, 2);
    drop_loops(nest, 1, random, 2);
    const Index offset = pick(random, 0, 2);
    nest.loops.insert(0, {{pick(random, 0, 5 - offset), offset, 5}, {1}});
    Buffer<i64> indices(nest, 1, random, 0, 4);
    nest.in[1] = indices.data();
    REQUIRE(ignores_storage<TestType>(nest, 1, false, random, [](const Nest& bound, Executor& executor) {
      cpu::gather<f32>(bound, 0, executor);
    }));
  });
}

TEMPLATE_TEST_CASE("contract reads 16 bits", "", bf16, f16) {
  const auto contract = [](const Nest& nest, Executor& executor) {
    const Memory scratch(cpu::contract_scratch<f32>(nest, executor.workers()), "scratch");
    cpu::contract<f32>(nest, executor, scratch.data(), scratch.size());
  };
  for_each_nest([&](Nest nest, Random& random) {
    for (Loop& loop : nest.loops) {
      if (!one_in(random, 5)) stride(loop, static_cast<int>(pick(random, output, 1))) = 0;
    }
    REQUIRE(ignores_storage<TestType>(nest, 2, false, random, contract));
  });
  // Depths around the blocks in which lines are widened.
  Random random(1);
  for (const Index depth : {15, 16, 127, 128, 255, 256, 257, 700}) {
    for (const Index rows : {1, 7, 50}) {
      CAPTURE(depth, rows);
      Nest nest = outline({rows, 70, depth});
      nest.loops[0].in[1] = nest.loops[1].in[0] = nest.loops[2].out = 0;
      REQUIRE(ignores_storage<TestType>(nest, 2, false, random, contract));
    }
  }
}
