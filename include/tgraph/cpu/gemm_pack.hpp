// Copies a block of an operand into panels, the form in which a tile reads it. A panel holds `Width`
// lines (rows of a, or columns of b) interleaved: depth position k of line i is at `k * Width + i`.
#pragma once

#include <algorithm>
#include <cstring>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/dots.hpp>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/shuffle.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu::gemm {

/// Elements from one panel to the next. The spare cache line takes the overhang of a vector store,
/// and keeps panels from falling on the same cache sets.
constexpr Index panel_pitch(Index width, Index depth, Index element_bytes) {
  return (round_up(width * depth * element_bytes, alignment) + alignment) / element_bytes;
}

template <class T, class Arch, Index Width>
class Packer {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;

 public:
  /// Packs `span` of `depth` for the `count` lines at `source + line[i]`.
  [[gnu::noinline]] static void pack(Source<T> source, const Index* line, Index count, const Group& depth,
                                     Matrix matrix, Span span, T* panels) {
    const Index pitch = panel_pitch(Width, span.count, sizeof(T));
    const Index step = depth.stride().*matrix;
    // Where lines are adjacent, all panels advance together, so that memory is read in order.
    const bool side_by_side = step != 1 && adjacent(line, count);
    const Index limit = side_by_side && count > Width && !is_quantized(source.stored) ? 8 : span.count;
    for (Index done = 0; done < span.count;) {
      const Index length = depth.run(span.first + done, std::min(limit, span.count - done));
      const Source<T> start = source + depth.offset(span.first + done).*matrix;
      const T* from = start.values();
      T* to = panels + done * Width;
      for (Index first = 0; first < count; first += Width, to += pitch) {
        const Index present = std::min(Width, count - first);
        if (source.stored == DType::bf16 && present == Width && Width % lanes == 0 && side_by_side) {
          if constexpr (std::same_as<T, f32> && Width % lanes == 0)
            copy<Width>(start.template values<bf16>() + line[first], step, length, to);
        } else if (!source.is_plain()) {
          widen(start, line + first, present, step, length, to);
        } else if (step == 1 && length >= lanes) {
          interleave(from, line + first, present, length, to);
        } else if (present == Width && (side_by_side || adjacent(line + first, Width))) {
          copy<Width>(from + line[first], step, length, to);
        } else {
          gather(from, line + first, present, step, length, to);
        }
      }
      done += length;
    }
  }

 private:
  [[gnu::noinline]] static void widen(Source<T> from, const Index* line, Index present, Index step,
                                      Index length, T* to) {
    if constexpr (std::same_as<T, f32>) {
      if (step == 1 && length >= lanes && from.stored == DType::bf16)
        return interleave(from.template values<bf16>(), line, present, length, to);
      if ((step == 1 || is_quantized(from.stored)) && length >= lanes) {
        constexpr Index room = 128;
        T lines[static_cast<std::size_t>(Width * 2 * room)];
        Index starts[static_cast<std::size_t>(Width)];
        for (Index k = 0, size = 0; k < length; k += size) {
          size = length - k < 2 * room ? length - k : room;
          for (Index i = 0; i < present; ++i) {
            starts[i] = i * size;
            (from + (line[i] + k * step)).template read<Arch>(step, size, lines + starts[i]);
          }
          interleave(lines, starts, present, size, to + k * Width);
        }
        return;
      }
      if (Width < lanes && present == Width && length > 1 && from.stored == DType::bf16 && step >= lanes &&
          adjacent(line, Width)) {
        // A vector is read and written past the lines, which is safe but for the last position.
        for (--length; length > 0; --length, from = from + step, to += Width)
          load_wide<Arch>(from.template values<bf16>() + line[0]).store_unaligned(to);
        length = 1;
      }
      if (present < Width) std::fill_n(to, length * Width, T{0});
      for (Index i = 0, run = adjacent(line, present) ? present : 1; i < present; i += run) {
        if (is_narrow(from.stored))
          strided::converter<Arch>(DType::f32, from.stored)(to + i, {Width, 1}, (from + line[i]).data,
                                                            {step, 1}, length, run);
        for (Index k = 0; is_quantized(from.stored) && k < length; ++k)
          (from + (line[i] + k * step)).template read<Arch>(1, run, to + k * Width + i);
      }
    }
  }

  template <Index Lines, class Stored>
  static void copy(const Stored* from, Index step, Index length, T* to) {
#pragma GCC unroll 4
    for (Index k = 0; k < length; ++k, to += Width) {
      if constexpr (Lines % lanes == 0) {
#pragma GCC unroll 8
        for (Index i = 0; i < Lines; i += lanes) load_wide<Arch>(from + k * step + i).store_unaligned(to + i);
      } else {
        std::memcpy(to, from + k * step, Lines * sizeof(T));
      }
    }
  }

  static void gather(const T* from, const Index* line, Index present, Index step, Index length, T* to) {
    // Tiles compute on the absent lines too, and stray values could be slow subnormals.
    if (present < Width) std::fill_n(to, length * Width, T{0});
    for_each_adjacent<std::min(Width, lanes)>(line, present, [&](Index first, auto lines) {
      copy<lines.value>(from + line[first], step, length, to + first);
    });
  }

  /// For lines whose elements are adjacent. The last line stands in for absent ones.
  template <class Stored>
  static void interleave(const Stored* from, const Index* line, Index present, Index length, T* to) {
    const Stored* start[static_cast<std::size_t>(Width)];
    for (Index i = 0; i < Width; ++i) start[i] = from + line[std::min(i, present - 1)];
    for (Index next = 0; next < length; next += lanes) {
      const Index k = std::min(next, length - lanes);
      // The last lines go first: their stores may overhang into places that later stores own.
#pragma GCC unroll 8
      for (Index first = (Width - 1) / lanes * lanes; first >= 0; first -= lanes) {
        Vector square[Vector::size];
#pragma GCC unroll 16
        for (Index i = 0; i < lanes; ++i) {
          square[i] = load_wide<Arch>(start[std::min(first + i, Width - 1)] + k);
        }
        transpose_square(square);
#pragma GCC unroll 16
        for (Index i = 0; i < lanes; ++i) square[i].store_unaligned(to + (k + i) * Width + first);
      }
    }
  }
};

}  // namespace tgraph::detail::cpu::gemm
