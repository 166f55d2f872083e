// Quantizing, and products with quantized or bf16 operands, against plain loops.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>
#include <tgraph/cpu/contract.hpp>

#include "nests.hpp"

namespace {

using namespace nests;
using namespace tgraph::detail;
using tgraph::bf16, tgraph::DType, tgraph::f32;
using Floats = std::vector<f32>;

f32 fraction(Random& random) { return static_cast<f32>(pick(random, -9999, 9999)) / 9973; }

/// [lines, depth]. Each block is of one kind: zeros, equal values, one sign, or an outlier among others.
Floats matrix_of(Index lines, Index depth, Random& random, bool is_extreme) {
  Floats values;
  for (Index line = 0; line < lines; ++line) {
    for (Index first = 0; first < depth; first += Blocks::length) {
      const Index kind = pick(random, 0, 7), outlier = pick(random, 0, 31);
      const f32 size = is_extreme ? std::pow(10.0F, static_cast<f32>(pick(random, -12, 7))) * 9 : 1,
                same = fraction(random);
      for (Index k = 0; k < std::min(Blocks::length, depth - first); ++k) {
        const f32 x = fraction(random);
        values.push_back(size * (kind == 0                   ? 0
                                 : kind == 1                 ? same
                                 : kind == 2                 ? std::abs(x)
                                 : kind == 3                 ? -std::abs(x)
                                 : kind == 4 && k != outlier ? x / 500
                                                             : x));
      }
    }
  }
  return values;
}

template <class Arch>
struct Quantized : Blocks {
  Quantized(DType of, Index count, Index depth, const Floats& values)
      : Blocks(of, depth), bytes(static_cast<std::size_t>(ceil_div(count, lines) * panel_bytes())) {
    origin = data = bytes.data();
    cpu::Quantizer<Arch>::encode(*this, 0, 0, values.data(), count, depth, 1);
  }

  std::vector<std::byte> bytes;
};

TEST_CASE("blocks lie as their format says") {
  Floats values(std::size_t{17} * 64);
  for (std::size_t k = 0; k < 32; ++k)
    values[16 * 64 + 32 + k] = static_cast<f32>(k == 21 ? 12 : k == 2 ? -3 : 0);
  const Quantized<xsimd::default_arch> four(DType::int4, 17, 64, values);
  REQUIRE(four.bytes.size() == 2 * (64 + 2 * 256));
  const auto byte = [](const auto& blocks, std::size_t at) {
    return std::to_integer<int>(blocks.bytes[blocks.bytes.size() / 2 + at]);
  };
  // A scale of 1 has the exponent 40, and the code 3 stands for zero.
  CHECK(byte(four, 2) + 256 * byte(four, 3) == 40 * 1024 + 4 * 3);
  CHECK(byte(four, 64 + 256 + 2) == 0x30);
  CHECK(byte(four, 64 + 256 + 64 + 1) == 0xF3);

  values[16 * 64 + 32 + 21] = 127;
  const Quantized<xsimd::default_arch> eight(DType::int8, 17, 64, values);
  REQUIRE(eight.bytes.size() == 2 * (64 + 2 * 512));
  CHECK(byte(eight, 2) + 256 * byte(eight, 3) == 40 * 1024);
  CHECK(byte(eight, 64 + 512 + 2) == 256 - 3);
  CHECK(byte(eight, 64 + 512 + 5 * 64 + 1) == 127);
}

TEMPLATE_LIST_TEST_CASE(
    "quantizing misses by half a step or less on average, and changes nothing the second time", "", Archs) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const DType format = seed % 2 == 0 ? DType::int8 : DType::int4;
    const Index lines = pick(random, 1, 70), depth = pick(random, 1, 140);
    const Floats values = matrix_of(lines, depth, random, true);
    const Quantized<TestType> blocks(format, lines, depth, values);
    Floats along(values.size()), across(static_cast<std::size_t>(lines));
    Index faults = 0;
    for (Index line = 0; line < lines; ++line) {
      f32* const decoded = along.data() + line * depth;
      const f32* const own = values.data() + line * depth;
      cpu::Quantizer<TestType>::decode(blocks, line * blocks.pitch, 1, depth, decoded);
      for (Index first = 0; first < depth; first += 32) {
        const Index end = std::min(first + 32, depth);
        const auto [low, high] = std::minmax_element(own + first, own + end);
        const double step = format == DType::int8 ? std::max(*high, -*low) / 127
                                                  : (std::max(*high, 0.0F) - std::min(*low, 0.0F)) / 15;
        double squares = 0;
        for (Index k = first; k < end; ++k) {
          squares += std::pow(double{decoded[k]} - own[k], 2);
          faults += decoded[k] == blocks.value(line * blocks.pitch + k) ? 0 : 1;
        }
        faults +=
            std::sqrt(squares / static_cast<double>(end - first)) <= step / 2 + Blocks::too_small ? 0 : 1;
      }
    }
    CHECK(faults == 0);
    const Index first = pick(random, 0, lines - 1), k = pick(random, 0, depth - 1);
    cpu::Quantizer<TestType>::decode(blocks, first * blocks.pitch + k, blocks.pitch, lines - first,
                                     across.data());
    const Quantized<TestType> again(format, lines, depth, along);
    for (Index line = first; line < lines; ++line)
      faults += across.data()[line - first] == blocks.value(line * blocks.pitch + k) ? 0 : 1;
    CHECK(faults == 0);
    for (Index at = 0; at < lines * blocks.pitch; ++at)
      faults += at % blocks.pitch >= depth || again.value(at) == blocks.value(at) ? 0 : 1;
    CHECK(faults == 0);
  }
}

template <class Arch>
void multiply(const Nest& nest, Executor& executor) {
  const Index bytes = cpu::contract_scratch<f32, Arch>(nest, executor.workers());
  std::vector<std::byte, xsimd::aligned_allocator<std::byte, 64>> scratch(static_cast<std::size_t>(bytes));
  cpu::contract<f32, Arch>(nest, executor, scratch.data(), bytes);
}

TEMPLATE_LIST_TEST_CASE("a product with any part of a quantized matrix, along its blocks or across them", "",
                        Archs) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const DType format = seed % 2 == 0 ? DType::int8 : DType::int4;
    const bool is_along = !one_in(random, 3), is_exact = one_in(random, 2), is_large = seed % 25 < 2;
    const Index batch = pick(random, 1, 2), lines = pick(random, 1, is_large ? 300 : 80),
                depth = is_large ? pick(random, 2000, 2300) : pick(random, 1, 200),
                rows = one_in(random, 3) ? 1 : pick(random, 1, seed % 25 == 2 ? 400 : 20);
    const Quantized<TestType> blocks(format, batch * lines, depth,
                                     matrix_of(batch * lines, depth, random, one_in(random, 4)));
    const Index line = one_in(random, 2) ? 0 : pick(random, 0, lines - 1),
                k = one_in(random, 2) ? 0 : pick(random, 0, depth / 2);
    const int matrix = static_cast<int>(pick(random, 0, 1)), other = 1 - matrix;

    Nest nest = outline({batch, rows, lines - line, pick(random, (depth - k + 1) / 2, depth - k)});
    for (int i = 0; const Index step : {lines * blocks.pitch, Index{0}, blocks.pitch, Index{1}}) {
      nest.loops[i].in[2] = 0;
      nest.loops[i++].in[matrix] = step;
    }
    nest.loops[is_along ? 2 : 3].in[other] = nest.loops[is_along ? 3 : 2].out = 0;
    nest.accumulate = one_in(random, 3);
    // Rounding leaves these alone, and takes them to the largest codes.
    Buffer<f32> activations(nest, other, random, -1, 1);
    if (!is_exact) activations.roughen(random);
    const Buffer<f32> out(nest, output, random);
    nest.in[other] = activations.data();
    nest.in[matrix] = blocks.origin + line * blocks.pitch + k;
    nest.stored[matrix] = format;
    nest.blocks = &blocks;
    const Floats bias = matrix_of(
        1, 4 * (batch + 1) * (rows + 1) * (nest.loops[is_along ? 2 : 3].range.size + 1), random, false);
    if (one_in(random, 2)) {
      nest.in[2] = bias.data() + bias.size() / 2;
      nest.loops[is_along ? 2 : 3].in[2] =
          std::abs(nest.loops[is_along ? 2 : 3].out) == 1 ? nest.loops[is_along ? 2 : 3].out : 1;
    }

    Backwards executor(static_cast<int>(pick(random, 1, 4)));
    Buffer<f32> result = out.after(nest, [&](const Nest& bound) { multiply<TestType>(bound, executor); });
    const bool may_take_pairs = cpu::has_pairs<f32, TestType> && !is_along;
    Index faults = 0;
    Buffer<f32> before = out;
    cpu::strided::for_each_point(nest, cpu::strided::is_kept, {}, [&](const cpu::strided::Offsets& point) {
      double sum = nest.accumulate ? before.data()[point.out] : 0, size = 0;
      if (nest.in[2] != nullptr) sum += static_cast<const f32*>(nest.in[2])[point.in[2]];
      const double start = std::abs(sum);
      cpu::strided::for_each_point(nest, cpu::strided::is_reduced, point,
                                   [&](const cpu::strided::Offsets& at) {
                                     const Index offset = blocks.offset_of(nest.in[matrix]) + at.in[matrix];
                                     const double weight = blocks.value(offset);
                                     sum += weight * activations.data()[at.in[other]];
                                     size += std::abs(weight);
                                   });
      const double share = may_take_pairs ? 1.0 / 128 : is_exact ? 2e-6 : 1.0 / 250;
      faults += std::abs(result.data()[point.out] - sum) <= share * size + 1e-6 * start ? 0 : 1;
      before.data()[point.out] = result.data()[point.out];
    });
    CHECK(faults == 0);
    CHECK(before.same_bits(result));
    CHECK(ignores_workers(out, nest, multiply<TestType>));
  }
}

TEMPLATE_LIST_TEST_CASE("an activation that is not finite spoils its own row of a quantized product", "",
                        Archs) {
  Random random(1);
  for (const DType format : {DType::int8, DType::int4}) {
    const Quantized<TestType> blocks(format, 3, 40, matrix_of(3, 40, random, false));
    Floats rows(160, 1), out(12);
    rows[39] = std::numeric_limits<f32>::infinity();
    rows[45] = std::numeric_limits<f32>::quiet_NaN();
    std::fill_n(rows.begin() + 80, 40, 1e-44F);
    std::fill_n(rows.begin() + 120, 40, 1e35F);
    Backwards executor(1);
    multiply<TestType>({.loops = {{{4}, {40, 0}, 3}, {{3}, {0, blocks.pitch}, 1}, {{40}, {1, 1}, 0}},
                        .in = {rows.data(), blocks.origin},
                        .out = out.data(),
                        .stored = {DType::f32, format},
                        .blocks = &blocks},
                       executor);
    for (std::size_t i = 0; i < out.size(); ++i) CHECK(std::isfinite(out[i]) == (i >= 6));
  }
}

TEMPLATE_LIST_TEST_CASE("products at the precision of bf16 are exact on small whole numbers", "", Archs) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Index most = seed % 20 == 0 ? 300 : 70;
    Nest nest =
        outline({pick(random, 1, 2), one_in(random, 3) ? pick(random, 1, 8) : pick(random, 1, 70),
                 pick(random, 1, most), pick(random, 1, 3), pick(random, 1, seed % 20 == 1 ? 1000 : most)});
    nest.loops[1].in[1] = nest.loops[2].in[0] = nest.loops[3].out = nest.loops[4].out = 0;
    for (Loop& loop : nest.loops) loop.in[2] = 0;
    nest.accumulate = one_in(random, 3);
    Nest narrow = nest;
    Random twin = random;
    Buffer<f32> wide[] = {{nest, 0, random}, {nest, 1, random}};
    Buffer<bf16> halves[] = {{narrow, 0, twin}, {narrow, 1, twin}};
    const Buffer<f32> out(nest, output, random);
    nest.in[0] = wide[0].data(), nest.in[1] = wide[1].data();
    const auto kernel = [&](Nest bound, Executor& executor) {
      bound.precision = DType::bf16;
      for (const unsigned k : {0U, 1U}) {
        if ((seed >> k & 1U) != 0) bound.in[k] = halves[k].data(), bound.stored[k] = DType::bf16;
      }
      multiply<TestType>(bound, executor);
    };
    CHECK(agrees(out, nest, random, kernel, cpu::contract_reference<f32>));
  }
}

}  // namespace
