// One row times a matrix that stays in cache: a layer of a small model, on one sample. Cutting such a product
// into blocks and tasks would take longer than its multiply-adds.
#pragma once

#include <bit>
#include <cstring>
#include <tgraph/lower/registry.hpp>

#include <tgraph/cpu/partial.hpp>

namespace tgraph::detail::cpu {

template <class T, class Arch>
class OneRow {
  using Memory = Partial<T, Arch>;
  using Vector = typename Memory::Vector;
  static constexpr Index lanes = Memory::lanes, most_vectors = 8;

 public:
  /// The columns must be one run in the result and the addend, and the depth one stride in each operand. The
  /// matrix has adjacent columns, or is adjacent along the depth as the row is.
  static bool suits(const Nest& nest) {
    const Problem p(nest);
    if (std::ranges::any_of(nest.stored, is_encoded) || p.depth == 0 || p.columns == 0 ||
        p.depth * p.columns > 1 << 16)
      return false;
    if (p.column_step != 1 && (p.depth_step != 1 || p.row_step != 1)) return false;
    // Each loop has to take up where those inside it end.
    for (Index columns = 1, depth = 1, before = 0; columns * depth < p.columns * p.depth;) {
      if (std::exchange(before, columns * depth) == columns * depth) return false;
      for (const Loop& loop : nest.loops) {
        const Index row = loop.in[1 - p.matrix], matrix = loop.in[p.matrix],
                    addend = nest.in[2] == nullptr ? loop.out : loop.in[2];
        if (loop.out == columns && row == 0 && matrix == columns * p.column_step && addend == columns) {
          columns *= loop.range.size;
        } else if (loop.out == 0 && row == depth * p.row_step && matrix == depth * p.depth_step &&
                   matrix != 0) {
          depth *= loop.range.size;
        }
      }
    }
    return true;
  }

  static void multiply(const Call& call) { any(call.nest, Problem(call.nest)); }

  static Kernel::Run prepare(Call& call) {
    const Problem p(call.nest);

    std::memcpy(call.notes, &p, sizeof p);
    constexpr Kernel::Run narrow[] = {prepared<1>, prepared<2>, prepared<3>, prepared<4>};
    return p.column_step == 1 && p.columns <= 4 * lanes ? narrow[(p.columns - 1) / lanes] : prepared<0>;
  }

 private:
  struct Problem {
    explicit Problem(const Nest& nest) {
      const Loop *column = nullptr, *along = nullptr;
      for (const Loop& loop : nest.loops) {
        if (loop.range.size == 1) continue;
        (loop.out == 0 ? depth : columns) *= loop.range.size;
        if (loop.out == 1) column = &loop;
        if (loop.out == 0 && (along == nullptr || loop.in[0] < along->in[0])) along = &loop;
      }
      if (column != nullptr) matrix = column->in[1] != 0 ? 1 : 0;
      if (along != nullptr) row_step = along->in[1 - matrix], depth_step = along->in[matrix];
      column_step = column != nullptr ? column->in[matrix] : depth_step == 1 ? 0 : 1;
    }

    [[nodiscard]] const T* row_in(const Nest& nest) const {
      return static_cast<const T*>(nest.in[1 - matrix]);
    }
    [[nodiscard]] const T* matrix_in(const Nest& nest) const {
      return static_cast<const T*>(nest.in[matrix]);
    }

    Index matrix = 1;  // which operand it is
    Index columns = 1, depth = 1;
    Index row_step = 1;
    Index depth_step = 1, column_step = 1;  // in the matrix
  };

  /// With no `Vectors`, of any width.
  template <Index Vectors>
  [[gnu::flatten]] static void prepared(const Call& call) {
    const auto p = std::bit_cast<Problem>(call.notes);
    if constexpr (Vectors == 0) {
      any(call.nest, p);
    } else {
      sums<Vectors>(call.nest, p, 0, p.columns);
    }
  }

  [[gnu::noinline]] static void any(const Nest& nest, const Problem& p) {
    if (p.column_step != 1) return dots(nest, p);
    constexpr decltype(&sums<1>) by_count[] = {sums<1>, sums<2>, sums<3>, sums<4>,
                                               sums<5>, sums<6>, sums<7>, sums<8>};
    for (Index first = 0; first < p.columns; first += most_vectors * lanes) {
      const Index width = std::min(p.columns - first, most_vectors * lanes);
      by_count[(width - 1) / lanes](nest, p, first, width);
    }
  }

  /// `width` columns from `first` on, in that many vectors. Few of them would wait on their own sums, so
  /// those take turns with a second set.
  template <Index Vectors>
  static void sums(const Nest& nest, const Problem& p, Index first, Index width) {
    constexpr Index sets = Vectors <= 4 ? 2 : 1;
    const Index last = width - (Vectors - 1) * lanes, row_step = p.row_step, depth_step = p.depth_step;
    const auto load = [last](const T* from, Index j) __attribute__((always_inline)) {
      return j < Vectors - 1 || last == lanes ? Memory::load_all(from + j * lanes)
                                              : Memory::load(from + j * lanes, last);
    };
    Vector sum[std::size_t{sets * Vectors}];
#pragma GCC unroll 8
    for (Index j = 0; j < sets * Vectors; ++j) sum[j] = Vector(T{0});
    const T *row = p.row_in(nest), *matrix = p.matrix_in(nest) + first;
    const auto add_line = [&](Index set) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (Index j = 0; j < Vectors; ++j)
        sum[set * Vectors + j] = xsimd::fma(Vector(*row), load(matrix, j), sum[set * Vectors + j]);
      row += row_step, matrix += depth_step;
    };
    if (p.depth % 2 != 0) add_line(0);
    for (Index pairs = p.depth / 2; pairs > 0; --pairs) add_line(0), add_line(sets - 1);
    T* const out = static_cast<T*>(nest.out) + first;
    const T* const addend = static_cast<const T*>(nest.in[2]);
    const bool adds = nest.accumulate;
#pragma GCC unroll 8
    for (Index j = 0; j < Vectors; ++j) {
      if constexpr (sets == 2) sum[j] += sum[Vectors + j];
      if (adds) sum[j] += load(out, j);
      if (addend != nullptr) sum[j] += load(addend + first, j);
      j < Vectors - 1 || last == lanes ? Memory::store_all(out + j * lanes, sum[j])
                                       : Memory::store(out + j * lanes, sum[j], last);
    }
  }

  static void dots(const Nest& nest, const Problem& p) {
    const T* const row = p.row_in(nest);
    const Index whole = p.depth / lanes * lanes;
    T* const out = static_cast<T*>(nest.out);
    for (Index j = 0; j < p.columns; ++j) {
      const T* const line = p.matrix_in(nest) + j * p.column_step;
      Vector even(T{0}), odd(T{0});
      for (Index k = 0; k < whole; k += lanes)
        even = std::exchange(odd, xsimd::fma(Memory::load_all(row + k), Memory::load_all(line + k), even));
      T sum = xsimd::reduce_add(even + odd);
      for (Index k = whole; k < p.depth; ++k) sum += row[k] * line[k];
      if (nest.accumulate) sum += out[j];
      out[j] = nest.in[2] == nullptr ? sum : sum + static_cast<const T*>(nest.in[2])[j];
    }
  }
};

}  // namespace tgraph::detail::cpu
