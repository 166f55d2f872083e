// Copies a block of an operand into pairs of bf16, for a processor that multiplies those. Where the depth is
// odd, its last pair ends in a zero.
#pragma once

#include <tgraph/cpu/dots.hpp>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/partial.hpp>
#include <tgraph/cpu/shuffle.hpp>

namespace tgraph::detail::cpu::gemm {

template <class Arch>
class PairPacker {
  using Vector = xsimd::batch<f32, Arch>;
  static constexpr Index lanes = Vector::size;

 public:
  static constexpr Index most_depth = 768;

  /// For `span` of `depth`, of the `count` lines at `source + line[i]`.
  PairPacker(Source<f32> source, const Index* line, Index count, const Group& depth, Matrix matrix, Span span)
      : source_(source),
        line_(line),
        count_(count),
        depth_(depth),
        matrix_(matrix),
        span_(span),
        pairs_(ceil_div(span.count, 2)),
        is_across_(depth.stride().*matrix != 1 && (source.is_plain() || source.stored == DType::bf16) &&
                   count > 1 && adjacent(line, count)) {
    if (is_across_) depth.list(matrix, span.first, span.count, offsets_);
  }

  /// Pair k of line i goes to `i * pitch + k`. The pitch is in whole vectors.
  [[gnu::noinline]] void to_rows(f32* rows, Index pitch) const {
    if (!is_across_) return along(0, count_, rows, pitch);
    for (Index k = 0; k < pairs_; k += lanes) {
      for (Index first = 0; first < count_; first += lanes) {
        Vector square[Vector::size];
#pragma GCC unroll 16
        for (Index i = 0; i < lanes; ++i) square[i] = across(first, std::min(k + i, pairs_ - 1));
        transpose_square(square);
        for (Index i = 0; i < std::min(lanes, count_ - first); ++i)
          square[i].store_aligned(rows + (first + i) * pitch + k);
      }
    }
  }

  /// Into panels, as `Packer` does with single values.
  template <Index Width>
  [[gnu::noinline]] void to_panels(f32* panels, Index pitch) const {
    const auto place = [&](Index line, Index k) {
      return panels + line / Width * pitch + k * Width + line % Width;
    };
    for (Index k = 0; is_across_ && k < pairs_; ++k) {
      for (Index first = 0; first < count_; first += lanes) across(first, k).store_aligned(place(first, k));
    }
    constexpr Index room = most_depth / 2;
    alignas(alignment) f32 rows[lanes * room];
    for (Index first = 0; !is_across_ && first < count_; first += lanes) {
      const Index present = std::min(lanes, count_ - first);
      along(first, present, rows, room);
      for (Index k = 0; k < pairs_; k += lanes) {
        Vector square[Vector::size];
#pragma GCC unroll 16
        for (Index i = 0; i < lanes; ++i)
          square[i] = Vector::load_aligned(rows + std::min(i, present - 1) * room + k);
        transpose_square(square);
#pragma GCC unroll 16
        for (Index i = 0; i < lanes; ++i) square[i].store_aligned(place(first, k + i));
      }
    }
  }

 private:
  /// Some lines, one by one, with zeros up to the end of a vector.
  void along(Index first, Index count, f32* rows, Index pitch) const {
    const Index step = depth_.stride().*matrix_;
    for (Index i = 0; i < count; ++i)
      Vector(0).store_aligned(rows + i * pitch + (pairs_ - 1) / lanes * lanes);
    for (Index done = 0, length = 0; done < span_.count; done += length) {
      length = depth_.run(span_.first + done, span_.count - done);
      const Source<f32> start = source_ + depth_.offset(span_.first + done).*matrix_;
      for (Index i = 0; i < count; ++i) {
        const Source<f32> from = start + line_[first + i];
        std::byte* const to = reinterpret_cast<std::byte*>(rows + i * pitch) + 2 * done;
        if (step == 1 && from.stored == DType::bf16) {
          std::memcpy(to, from.data, static_cast<std::size_t>(2 * length));
        } else if (step == 1 && from.is_plain()) {
          round_run<Arch>(to, from.values(), length);
        } else {
          alignas(alignment) f32 values[most_depth];
          from.read<Arch>(step, length, values);
          round_run<Arch>(to, values, length);
        }
      }
    }
  }

  /// Pair `k` of the adjacent lines from `first` on.
  [[nodiscard, gnu::always_inline]] Vector across(Index first, Index k) const {
    return PairDot<Arch>::paired(load(first, 2 * k),
                                 2 * k + 1 < span_.count ? load(first, 2 * k + 1) : Vector(0));
  }

  [[nodiscard, gnu::always_inline]] Vector load(Index first, Index k) const {
    const Index at = line_[0] + first + offsets_[k];
    if (first + lanes > count_) [[unlikely]]
      return load_last(at, count_ - first);
    return source_.stored == DType::bf16 ? load_wide<Arch>(source_.values<bf16>() + at)
                                         : Vector::load_unaligned(source_.values() + at);
  }

  [[nodiscard, gnu::noinline]] Vector load_last(Index at, Index count) const {
    if (source_.is_plain()) return Partial<f32, Arch>::load(source_.values() + at, count);
    bf16 values[Vector::size] = {};
    std::copy_n(source_.values<bf16>() + at, count, values);
    return load_wide<Arch>(values);
  }

  Source<f32> source_;
  const Index* line_;
  Index count_;
  const Group& depth_;
  Matrix matrix_;
  Span span_;
  Index pairs_;
  bool is_across_;
  Index offsets_[most_depth];  // of the depth, if it is that
};

}  // namespace tgraph::detail::cpu::gemm
