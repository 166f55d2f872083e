// The matrix product's kernel, and the machine's ceilings: multiply-adds, and traffic with memory.
#include <algorithm>
#include <array>
#include <tgraph/cpu/contract.hpp>
#include <tgraph/tensor/memory.hpp>

#include "job.hpp"

namespace {

using tgraph::DType, tgraph::Index;
using namespace tgraph::detail;
using Vector = xsimd::batch<float>;

class Floats {
 public:
  Floats(Index count, std::uint32_t seed) : memory_(count * Index{sizeof(float)}, "an operand") {
    fill_pattern({data(), static_cast<std::size_t>(count)}, seed);
  }

  [[nodiscard]] float* data() const { return reinterpret_cast<float*>(memory_.data()); }

 private:
  Memory memory_;
};

/// The same values in a job's `format`. Quantized, they are lines of `depth`.
class Operand {
 public:
  Operand(DType format, Index count, Index depth, std::uint32_t seed)
      : values_(count, seed), blocks_(format, depth) {
    if (is_narrow(format)) {
      memory_ = Memory(2 * count, "an operand");
      cpu::strided::convert_run(memory_.data(), format, values_.data(), DType::f32, count);
    } else if (is_quantized(format)) {
      memory_ = Memory::zeros(ceil_div(count / depth, Blocks::lines) * blocks_.panel_bytes(), "an operand");
      blocks_.origin = blocks_.data = memory_.data();
      cpu::Quantizer<xsimd::default_arch>::encode(blocks_, 0, 0, values_.data(), count / depth, depth, 1);
    }
  }

  void give(Nest& nest, int operand, Index offset) const {
    const DType format = nest.stored[operand] = blocks_.format;
    nest.in[operand] = (is_encoded(format) ? memory_.data() : reinterpret_cast<std::byte*>(values_.data())) +
                       offset * size_of(format);
    if (is_quantized(format)) nest.blocks = &blocks_;
  }

 private:
  Floats values_;
  Blocks blocks_;
  Memory memory_;
};

/// The right operand has `copies` places, used in turn, so that it can be kept out of the cache.
json matmul(const json& job) {
  const Index batch = job.at("batch"), m = job.at("m"), k = job.at("k"), n = job.at("n");
  const Index copies = job.at("copies");
  const bool left_transposed = job.at("left_transposed"), right_transposed = job.at("right_transposed");
  const DType format = format_of<DType>(job), precision = is_narrow(format) ? format : DType::f32;
  const Operand left(precision, batch * m * k, k, 1),
      right(format, copies * batch * k * n, right_transposed ? k : n, 2);
  const Floats out(batch * m * n, 3);
  Nest nest{.out = out.data(), .accumulate = job.at("accumulate"), .precision = precision};
  if (batch > 1) nest.loops.push_back({{batch, 0, batch}, {m * k, k * n}, m * n});
  nest.loops.push_back({{m, 0, m}, {left_transposed ? 1 : k, 0}, n});
  nest.loops.push_back({{k, 0, k}, {left_transposed ? m : 1, right_transposed ? 1 : n}, 0});
  nest.loops.push_back({{n, 0, n}, {0, right_transposed ? k : 1}, 1});
  left.give(nest, 0, 0);
  TeamExecutor team(available_threads());
  const Index bytes = cpu::contract_scratch<float>(nest, team.workers());
  const Memory scratch(bytes, "the scratch");
  Index turn = 0;
  const auto multiply = [&] {
    right.give(nest, 1, turn++ % copies * batch * k * n);
    cpu::contract<float>(nest, team, scratch.data(), bytes);
  };
  multiply();
  const auto product = samples_of({out.data(), static_cast<std::size_t>(batch * m * n)});
  return {{"ms", time_steps(job, multiply)}, {"values", {{"output", product}}}};
}

/// Which pattern is the fastest depends on the machine, and the ceiling is that one's.
json fastest(const std::vector<std::vector<double>>& patterns) {
  const auto median = [](std::vector<double> times) {
    std::ranges::sort(times);
    return times[times.size() / 2];
  };
  return {{"ms", *std::ranges::min_element(patterns, {}, median)}};
}

/// The values of a format that one step multiplies in a lane.
constexpr Index per_lane(DType format) {
  return is_quantized(format)                                                  ? 4
         : format == DType::bf16 && cpu::has_pairs<float, xsimd::default_arch> ? 2
                                                                               : 1;
}

template <DType Format>
[[gnu::always_inline]] inline Vector step(Vector sum, Vector by) {
  if constexpr (is_quantized(Format)) {
    using Dot = cpu::ByteDot<xsimd::default_arch, Format == DType::int8 ? 8 : 4>;
    const auto words = [](Vector x) { return xsimd::bitwise_cast<tgraph::i32>(x); };
    return xsimd::bitwise_cast<float>(Dot::add(words(sum), words(by), words(sum)));
  } else {
    return per_lane(Format) == 2 ? cpu::multiply_add < per_lane(Format) == 2 > (by, by, sum)
                                 : xsimd::fma(sum, by, by);
  }
}

/// Independent chains that stay in registers, and are enough to hide the latency.
template <DType Format, std::size_t... Chain>
[[gnu::noinline]] float run_chains(Index length, float factor, std::index_sequence<Chain...> /*chains*/) {
  const Vector by(factor);
  std::array sums = {Vector(factor + float{Chain})...};
  for (Index i = 0; i < length; ++i) ((sums[Chain] = cpu::in_register(step<Format>(sums[Chain], by))), ...);
  return xsimd::reduce_add((sums[Chain] + ...));
}

template <DType Format, std::size_t Chains>
std::vector<double> time_chains(const json& job) {
  TeamExecutor team(available_threads());
  const Index tasks = Index{16} * team.workers();
  const Index length =
      ceil_div(job.at("flops").get<Index>(), tasks * per_lane(Format) * Index{2 * Chains * Vector::size});
  return time_steps(job, [&] {
    team.for_each(tasks, [&](Index /*task*/, int /*worker*/) {
      float factor = 0.5F;
      benchmark::DoNotOptimize(factor);
      float sum = run_chains<Format>(length, factor, std::make_index_sequence<Chains>{});
      benchmark::DoNotOptimize(sum);
    });
  });
}

/// x86-64 has 16 registers before AVX-512, and some Arm cores need 16 chains or more.
template <DType Format>
json ceiling(const json& job) {
  return fastest({time_chains<Format, 12>(job), time_chains<Format, 24>(job)});
}

json multiply_add(const json& job) {
  const auto format = format_of<DType>(job);
  if (is_quantized(format))
    return format == DType::int8 ? ceiling<DType::int8>(job) : ceiling<DType::int4>(job);
  return format == DType::bf16 ? ceiling<DType::bf16>(job) : ceiling<DType::f32>(job);
}

[[gnu::noinline]] void add_to_three(const float* __restrict from, float* __restrict a, float* __restrict b,
                                    float* __restrict c, Index count) {
  for (Index i = 0; i < count; ++i) {
    a[i] += from[i];
    b[i] += from[i];
    c[i] += from[i];
  }
}

/// AdamW's traffic with none of its arithmetic: it reads four arrays of `count` values, and writes three.
json stream(const json& job) {
  const Index count = job.at("count");
  const Index stride = round_up(count, 1024) + 256;  // so that the four do not share cache sets
  const Floats values(4 * stride, 1);
  TeamExecutor team(available_threads());
  const auto in_tasks_of = [&](Index length) {
    return time_steps(job, [&] {
      team.for_each(ceil_div(count, length), [&](Index task, int /*worker*/) {
        float* const at = values.data() + task * length;
        add_to_three(at, at + stride, at + 2 * stride, at + 3 * stride,
                     std::min(length, count - task * length));
      });
    });
  };
  return fastest({in_tasks_of(round_up(ceil_div(count, team.workers()), 16)), in_tasks_of(Index{1} << 18)});
}

constexpr Index block = Index{1} << 20;  // floats in a task

/// A core reads faster from several places at once than from one.
template <Index Streams>
void read_block(const float* values) {
  std::array<Vector, Streams> sums;
  sums.fill(0.0F);
  for (Index at = 0; at < block / Streams; at += Index{Vector::size}) {
    for (Index s = 0; Vector & sum : sums) sum += Vector::load_aligned(values + s++ * (block / Streams) + at);
  }
  benchmark::DoNotOptimize(sums);
}

/// Reads `count` values once.
json read_once(const json& job) {
  const Index count = job.at("count"), blocks = ceil_div(count, block);
  const Floats values(blocks * block, 1);
  TeamExecutor team(available_threads());
  std::vector<std::vector<double>> patterns;
  for (const auto read : {&read_block<1>, &read_block<2>, &read_block<4>, &read_block<8>}) {
    patterns.push_back(time_steps(job, [&] {
      team.for_each(blocks, [&](Index task, int /*worker*/) { read(values.data() + task * block); });
    }));
    for (double& ms : patterns.back()) ms *= static_cast<double>(count) / static_cast<double>(blocks * block);
  }
  return fastest(patterns);
}

}  // namespace

int main() {
  return serve({{"matmul", matmul}, {"multiply_add", multiply_add}, {"stream", stream}, {"read", read_once}});
}
