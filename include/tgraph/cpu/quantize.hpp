// Between f32 and the blocks of a quantized matrix. Vectors run across its lines.
#pragma once

#include <limits>
#include <tgraph/core/blocks.hpp>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

/// `Blocks::header` for as many lines as a vector has lanes.
template <class Arch, int Bits>
struct Headers {
  using Vector = xsimd::batch<f32, Arch>;
  using Words = xsimd::batch<i32, Arch>;

  [[gnu::always_inline]] static Words load(const std::byte* from) {
    return Words::load_unaligned(reinterpret_cast<const i32*>(from));
  }

  [[gnu::always_inline]] static Headers at(const std::byte* row, Index block) {
    const Words bits = load(row) >> static_cast<i32>(block & 1) * 16;
    constexpr i32 of_scale = Bits == 8 ? 0xFFFF : 0xFFFF - Blocks::zero_bits;
    return {xsimd::bitwise_cast<f32>(((bits & of_scale) << Blocks::header_shift) + Blocks::exponent_bias),
            Bits == 8 ? Vector(0) : xsimd::to_float(bits & Blocks::zero_bits) * 0.25F};
  }

  Vector scale, zero;
};

template <class Arch>
class Quantizer {
  using Vector = xsimd::batch<f32, Arch>;
  using Words = xsimd::batch<i32, Arch>;
  static constexpr Index lanes = Vector::size, length = Blocks::length;

 public:
  /// The `count` values from the element at `offset` on, `step` apart.
  [[gnu::noinline]] static void decode(const Blocks& blocks, Index offset, Index step, Index count, f32* to) {
    if (step == blocks.pitch)
      return blocks.format == DType::int8 ? across<8>(blocks, offset, count, to)
                                          : across<4>(blocks, offset, count, to);
    for (Index done = 0; done < count;) {
      const Index line = (offset + done * step) / blocks.pitch, k = (offset + done * step) % blocks.pitch;
      const auto [scale, zero] = blocks.header(line, k / length);
      const std::byte* const codes = blocks.codes(line, k / length);
      const Index first = k % length, end = step == 1 ? std::min(length, first + count - done) : first + 1;
      for (Index i = first; i < end; ++i)
        to[done++] = scale * (static_cast<f32>(blocks.code(codes, i)) - zero);
    }
  }

  /// Stores the lines from `line` on, from the element `first` of each, which begins a block. The values are
  /// [outer, depth, inner], and a line is one index of the first and the last. Values that were decoded come
  /// out the same.
  static void encode(const Blocks& blocks, Index line, Index first, const f32* values, Index outer,
                     Index depth, Index inner) {
    for (Index done = 0, count = 0; done < outer * inner; done += count) {
      count = std::min(outer * inner - done, lanes - (line + done) % lanes);
      const f32* starts[Vector::size];
      for (Index i = 0; i < count; ++i)
        starts[i] = values + (done + i) / inner * depth * inner + (done + i) % inner;
      for (Index k = 0; k < depth; k += length) {
        alignas(alignment) f32 block[length][Vector::size] = {};
        for (Index i = 0; i < count; ++i) {
          for (Index j = 0; j < std::min(length, depth - k); ++j) block[j][i] = starts[i][(k + j) * inner];
        }
        (blocks.format == DType::int8 ? store<8> : store<4>)(blocks, line + done, count, (first + k) / length,
                                                             block, std::min(length, depth - k));
      }
    }
  }

 private:
  using Block = f32[length][Vector::size];

  template <int Bits>
  static void across(const Blocks& blocks, Index offset, Index count, f32* to) {
    using Head = Headers<Arch, Bits>;
    const Index first = offset / blocks.pitch, block = offset % blocks.pitch / length, k = offset % length;
    const Index apart =
        blocks.codes(0, block) - blocks.headers(0, block) + (Bits == 8 ? k : k % 16) / 4 * Blocks::row;
    const auto shift = static_cast<i32>(k % 4 * 8 + (Bits == 8 ? 0 : k / 16 * 4));
    const Index next_panel = blocks.panel_bytes() - Blocks::row;
    const std::byte* headers = blocks.headers(first / lanes * lanes, block);
    for (Index at = -(first % lanes); at < count; at += lanes, headers += 4 * lanes) {
      if (at > 0 && (first + at) % Blocks::lines == 0) headers += next_panel;
      const Head head = Head::at(headers, block);
      const Words words = Head::load(headers + apart);
      const Vector values = head.scale * (Bits == 8 ? xsimd::to_float((words << (24 - shift)) >> 24)
                                                    : xsimd::to_float((words >> shift) & 15) - head.zero);
      if (at >= 0 && at + lanes <= count) [[likely]] {
        values.store_unaligned(to + at);
      } else {
        f32 all[Vector::size];
        values.store_unaligned(all);
        for (Index i = std::max<Index>(at, 0); i < std::min(at + lanes, count); ++i) to[i] = all[i - at];
      }
    }
  }

  template <int Bits>
  [[gnu::always_inline]] static Vector code_of(Vector x, Vector inverse, Vector zero) {
    return xsimd::min(
        xsimd::max(xsimd::nearbyint(xsimd::fma(x, inverse, zero)), Vector(Bits == 8 ? -127 : 0)),
        Vector(Bits == 8 ? 127 : 15));
  }

  /// Tries a few headers near the one that the block's range gives, and takes that with the least error. Each
  /// keeps the extremes at codes from which it is found again.
  template <int Bits>
  static Headers<Arch, Bits> search(const Block& block, Index used, Vector low, Vector high) {
    constexpr i32 unit = (Bits == 8 ? 1 : Blocks::zero_bits + 1) << Blocks::header_shift;
    Headers<Arch, Bits> best{1, 0};
    const Vector inverse_range = 1 / (high - low);
    Vector least = std::numeric_limits<f32>::infinity();
    const auto consider = [&](Vector scale, Vector zero, typename Vector::batch_bool_type is_allowed) {
      const Vector inverse = 1 / scale;
      Vector error = 0;
      for (Index k = 0; k < used; ++k) {
        const Vector x = Vector::load_aligned(block[k]);
        const Vector miss = xsimd::fms(code_of<Bits>(x, inverse, zero) - zero, scale, x) * inverse_range;
        error = xsimd::fma(miss, miss, error);
      }
      const auto is_better = is_allowed && error < least;
      least = xsimd::select(is_better, error, least);
      best = {xsimd::select(is_better, scale, best.scale), xsimd::select(is_better, zero, best.zero)};
    };
    const auto cut = [](Vector scale, i32 more) {
      return xsimd::bitwise_cast<f32>((xsimd::bitwise_cast<i32>(scale) & -unit) + more * unit);
    };
    if constexpr (Bits == 8) {
      for (const f32 top : {127.0F, 126.0F, 125.0F}) consider(cut(xsimd::max(high, -low) / top, 0), 0, true);
    } else {
      for (const i32 more : {0, -1, 1}) {
        const Vector scale = cut((high - low) / 15, more),
                     middle = xsimd::nearbyint(30 - 2 * (high + low) / scale);
        for (const f32 quarters : {0.0F, -1.0F, 1.0F}) {
          const Vector zero = xsimd::min(
              xsimd::max((middle + quarters) * 0.25F, xsimd::select(high == 0, Vector(15), Vector(0))),
              xsimd::select(low == 0, Vector(0), Vector(15)));
          consider(scale, zero, low / scale + zero < 0.49F && high / scale + zero > 14.51F);
        }
      }
    }
    return best;
  }

  template <int Bits>
  static void store(const Blocks& blocks, Index line, Index count, Index number, const Block& block,
                    Index used) {
    Vector low = 0, high = 0;
    for (const auto& values : block)
      low = xsimd::min(low, Vector::load_aligned(values)),
      high = xsimd::max(high, Vector::load_aligned(values));
    const auto is_zero = xsimd::max(high, -low) < Blocks::too_small;
    const auto [scale, zero] = search<Bits>(block, used, low, xsimd::select(is_zero, Vector(1), high));
    const auto put = [&](Words words, std::byte* to, std::size_t bytes) {
      i32 all[Vector::size];
      xsimd::select(xsimd::batch_bool_cast<i32>(is_zero), Words(0), words).store_unaligned(all);
      for (Index i = 0; i < count; ++i) std::memcpy(to + 4 * i, all + i, bytes);
    };
    put(((xsimd::bitwise_cast<i32>(scale) - Blocks::exponent_bias) >> Blocks::header_shift) +
            xsimd::to_int(4 * zero),
        blocks.headers(line, number) + number % 2 * 2, 2);
    const Vector inverse = 1 / scale;
    Words rows[std::size_t{Bits}];
    std::ranges::fill(rows, Words(0));
    for (i32 k = 0; k < length; ++k) {
      const Words code = xsimd::to_int(code_of<Bits>(Vector::load_aligned(block[k]), inverse, zero)) & 0xFF;
      rows[k / 4 % Bits] |= code << (k % 4 * 8 + k / 4 / Bits * 4);
    }
    for (Index i = 0; i < Bits; ++i) put(rows[i], blocks.codes(line, number) + i * Blocks::row, 4);
  }
};

/// One run of `out (+)= in[0]`, which is quantized.
template <class Arch>
void decode_run(const Nest& nest, strided::Offsets at, const strided::Offsets& step, Index count) {
  constexpr Index room = 256;
  f32 values[room];
  const DType stored = is_narrow(nest.stored[max_operands]) ? nest.stored[max_operands] : DType::f32;
  const auto move = nest.accumulate ? strided::converter<Arch, true>(stored, DType::f32)
                                    : strided::converter<Arch>(stored, DType::f32);
  for (Index done = 0; done < count; done += room, at = at + step * room) {
    const Index size = std::min(room, count - done);
    Quantizer<Arch>::decode(*nest.blocks, nest.blocks->offset_of(nest.in[0]) + at.in[0], step.in[0], size,
                            values);
    move(static_cast<std::byte*>(nest.out) + at.out * size_of(stored), {0, step.out}, values, {0, 1}, 1,
         size);
  }
}

/// All of it.
template <class Arch = xsimd::default_arch>
void decode(const Nest& nest, Executor& executor) {
  const strided::Axes axes(nest, strided::any_loop, strided::by_output);
  strided::share_runs(axes, executor, [&](const strided::Offsets& at, Index count) {
    decode_run<Arch>(nest, at, axes[0].stride, count);
  });
}

}  // namespace tgraph::detail::cpu
