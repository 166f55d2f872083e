// Reductions and dot products over the loops along which `out` has stride 0. An empty one gives the
// identity, max and min propagate NaN, and `accumulate` adds the finished result to `out`.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdlib>
#include <tgraph/core/strip.hpp>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/reduce_fold.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

namespace strided {

/// Cuts a reduction into tasks. The cuts depend on the nest alone, never on the number of workers.
template <class T, Reduction R, class Arch, bool Product>
class Reducer {
  using Op = Monoid<T, R>;
  using Total = typename Op::Total;
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;
  static constexpr int second = Product ? 1 : 0;  // a plain reduction names its one input twice
  static constexpr Index widest = 1024;           // outputs in a tile
  static constexpr Index most_shares = 8192;      // totals that wait, on the stack, for other tasks' terms

 public:
  explicit Reducer(const Nest& nest)
      : nest_(nest), kept_(nest, is_kept, by_inputs), reduced_(nest, is_reduced, by_inputs) {
    const Axis& across = kept_[0];
    const Axis& along = reduced_[0];
    // Vectors take the direction in which they are full, and among those, that of memory.
    const bool full_across = across.size >= lanes;
    by_rows_ = full_across == (along.size >= lanes) ? by_inputs(along.stride) <= by_inputs(across.stride)
                                                    : !full_across;
    const Offsets& step = by_rows_ ? along.stride : across.stride;
    widens_ = is_narrow(nest.stored[0]) || is_narrow(nest.stored[second]);
    if (widens_ || (step.in[0] == 1 && step.in[second] == 1)) {
      fold_ = by_rows_ ? Fold<T, R, Arch, Product, true>::rows : Fold<T, R, Arch, Product, true>::columns;
    } else {
      fold_ = by_rows_ ? Fold<T, R, Arch, Product, false>::rows : Fold<T, R, Arch, Product, false>::columns;
    }
  }

  void run(Executor& executor) const {
    const Index outputs = kept_.points();
    const Index depth = reduced_.points();
    if (outputs * std::max<Index>(depth, 1) <= small_work) return finish(0, outputs);

    // A task takes whole outputs, unless there are so few that their terms have to be shared out too.
    Index width = ceil_div(2 * small_work, std::max<Index>(depth, 1));
    if (!by_rows_) width = std::max(width, ceil_div(kept_[0].size, ceil_div(kept_[0].size, widest)));
    if (width > lanes) width = round_up(width, lanes);
    width = std::min(width, outputs);
    const Index groups = ceil_div(outputs, width);
    const Index parts = std::min({width * depth / small_work, most_shares / outputs, 256 / groups});
    if (parts > 1) return run_in_parts(executor, width, round_up(ceil_div(depth, parts), alignment));
    executor.for_each(groups,
                      [&](Index task, int) { finish(task * width, std::min(outputs, (task + 1) * width)); });
  }

 private:
  static Index by_inputs(const Offsets& stride) {
    return distance(std::max(std::abs(stride.in[0]), std::abs(stride.in[second])));
  }

  /// Calls `visit(offsets, count)` for each tile of outputs [begin, end).
  template <class Visit>
  void for_each_tile(Index begin, Index end, const Visit& visit) const {
    kept_.for_each_run(begin, end, [&](const Offsets& at, Index length) {
      for (Index j = 0; j < length; j += widest)
        visit(at + kept_[0].stride * j, std::min(widest, length - j));
    });
  }

  /// The totals of terms [begin, end), for a tile of outputs.
  void total(const Offsets& tile, Index count, Index begin, Index end, Total* totals) const {
    const Offsets& across = kept_[0].stride;
    const Offsets& along = reduced_[0].stride;
    std::fill_n(totals, count, Total{Op::identity});
    reduced_.for_each_run(begin, end, [&](const Offsets& at, Index depth) {
      if (widens_) return fold_widened(tile + at, count, depth, totals);
      const auto start = [&](int k) { return static_cast<const T*>(nest_.in[k]) + tile.in[k] + at.in[k]; };
      fold_({{start(0), start(second)},
             count,
             depth,
             {across.in[0], across.in[second]},
             {along.in[0], along.in[second]}},
            totals);
    });
  }

  /// Passes the terms through f32 buffers, whose rows run in the direction that vectors take.
  [[gnu::noinline]] void fold_widened(const Offsets& at, Index count, Index depth, Total* totals) const {
    constexpr Index room = 2 * widest;
    alignas(alignment) T buffers[2][room];
    const Index outputs = by_rows_ ? std::max<Index>(1, room / depth) : count;
    const Index terms = by_rows_ ? room : room / count;
    for (Index j = 0; j < count; j += outputs) {
      for (Index i = 0; i < depth; i += terms) {
        const Axis across{std::min(outputs, count - j), kept_[0].stride};
        const Axis along{std::min(terms, depth - i), reduced_[0].stride};
        const auto& [rows, columns] = by_rows_ ? std::pair(across, along) : std::pair(along, across);
        const Offsets from = at + across.stride * j + along.stride * i;
        for (int k = 0; k <= second; ++k) {
          converter<Arch>(DType::f32, nest_.stored[k])(
              buffers[k], {columns.size, 1},
              static_cast<const std::byte*>(nest_.in[k]) + from.in[k] * size_of(nest_.stored[k]),
              {rows.stride.in[k], columns.stride.in[k]}, rows.size, columns.size);
        }
        const Index next_output = by_rows_ ? columns.size : 1;
        const Index next_term = by_rows_ ? 1 : columns.size;
        fold_({{buffers[0], buffers[second]},
               across.size,
               along.size,
               {next_output, next_output},
               {next_term, next_term}},
              totals + j);
      }
    }
  }

  // Not one loop that asks whether to accumulate: for AVX-512, g++ 12 turns that bool into a mask of one
  // lane.
  void write(const Offsets& tile, Index count, const Total* totals) const {
    alignas(alignment) T results[widest];
    for (Index j = 0; j < count; j += widest) {
      const Index size = std::min(widest, count - j);
      std::transform(totals + j, totals + j + size, results,
                     [](Total total) { return static_cast<T>(total); });
      move_line<T, Arch>(static_cast<T*>(nest_.out) + tile.out + j * kept_[0].stride.out, kept_[0].stride.out,
                         results, 1, size, nest_.accumulate);
    }
  }

  void finish(Index begin, Index end) const {
    for_each_tile(begin, end, [&](const Offsets& tile, Index count) {
      alignas(alignment) Total totals[widest];
      total(tile, count, 0, reduced_.points(), totals);
      write(tile, count, totals);
    });
  }

  // Not inlined, so that small calls do not pay for its stack.
  [[gnu::noinline]] void run_in_parts(Executor& executor, Index width, Index part_depth) const {
    const Index outputs = kept_.points();
    const Index depth = reduced_.points();
    const Index groups = ceil_div(outputs, width);
    const Index parts = ceil_div(depth, part_depth);
    alignas(alignment) Total shares[most_shares];
    executor.for_each(groups * parts, [&](Index task, int) {
      const Index part = task / groups;
      const Index first = task % groups * width;
      Total* share = shares + part * outputs + first;
      for_each_tile(first, std::min(outputs, first + width), [&](const Offsets& tile, Index count) {
        // Neighbouring shares lie in one cache line, so each is written only once.
        alignas(alignment) Total totals[widest];
        total(tile, count, part * part_depth, std::min(depth, (part + 1) * part_depth), totals);
        share = std::copy_n(totals, count, share);
      });
    });
    for (Index part = 1; part < parts; ++part) {
      for (Index j = 0; j < outputs; ++j) shares[j] = Op::combine(shares[j], shares[part * outputs + j]);
    }
    const Total* next = shares;
    kept_.for_each_run(0, outputs, [&](const Offsets& at, Index count) {
      write(at, count, next);
      next += count;
    });
  }

  const Nest& nest_;
  Axes kept_;
  Axes reduced_;
  bool by_rows_;
  bool widens_;
  void (*fold_)(const Terms<T>&, Total*);
};

template <class T, Reduction R, class Term>
void reduce_terms(const Nest& nest, const Term& term) {
  using Op = Monoid<T, R>;
  for_each_point(nest, is_kept, {}, [&](const Offsets& output) {
    typename Op::Total total = Op::identity;
    for_each_point(nest, is_reduced, output,
                   [&](const Offsets& at) { total = Op::combine(total, typename Op::Total{term(at)}); });
    put(static_cast<T*>(nest.out)[output.out], static_cast<T>(total), nest.accumulate);
  });
}

}  // namespace strided

template <class T, Reduction R>
void reduce_reference(const Nest& nest) {
  const auto* in = static_cast<const T*>(nest.in[0]);
  strided::reduce_terms<T, R>(nest, [&](const strided::Offsets& at) { return in[at.in[0]]; });
}

/// out (+)= the sum, max or min of in[0]. Integer sums wrap around.
template <class T, Reduction R, class Arch = xsimd::default_arch>
void reduce(const Nest& nest, Executor& executor) {
  strided::Reducer<T, R, Arch, false>(nest).run(executor);
}

/// The same for each row of a strip. With `Product`, it is the sum of its two inputs' products.
template <class T, Reduction R, class Arch, bool Product>
void reduce_strip(const Strip& strip) {
  using Op = strided::Monoid<T, R>;
  constexpr Index most = 64;
  const Strip::Tensor a = strip.tensors[0], b = strip.tensors[Product ? 1 : 0],
                      out = strip.tensors[Product ? 2 : 1];
  const auto at = [](const Strip::Tensor& tensor, Index row) {
    return tensor.data == nullptr ? nullptr : reinterpret_cast<T*>(tensor.data) + row * tensor.pitch;
  };
  for (Index row = 0; row < strip.rows; row += most) {
    const Index count = std::min(most, strip.rows - row);
    const strided::Terms<T> terms{
        {at(a, row), at(b, row)}, count, strip.length, {a.pitch, b.pitch}, {a.step, b.step}};
    typename Op::Total totals[most];
    std::fill_n(totals, count, Op::identity);
    a.step == 1 && b.step == 1 ? strided::Fold<T, R, Arch, Product, true>::rows(terms, totals)
                               : strided::Fold<T, R, Arch, Product, false>::rows(terms, totals);
    for (Index j = 0; j < count; ++j) *at(out, row + j) = static_cast<T>(totals[j]);
  }
}

template <std::floating_point T>
void dot_reference(const Nest& nest) {
  const auto* a = static_cast<const T*>(nest.in[0]);
  const auto* b = static_cast<const T*>(nest.in[1]);
  strided::reduce_terms<T, Reduction::sum>(
      nest, [&](const strided::Offsets& at) { return f64{a[at.in[0]]} * f64{b[at.in[1]]}; });
}

/// out (+)= the sum of in[0] * in[1]. Unlike contract(), it packs nothing, which suits operands that are
/// read once.
template <class T, class Arch = xsimd::default_arch>
void dot(const Nest& nest, Executor& executor) {
  static_assert(std::floating_point<T>);
  strided::Reducer<T, Reduction::sum, Arch, true>(nest).run(executor);
}

}  // namespace tgraph::detail::cpu
