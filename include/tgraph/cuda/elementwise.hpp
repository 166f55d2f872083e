// Kernels with one thread for each element of the result: maps from the ops' scalar definitions, copies,
// fills, random numbers and look-ups.
#pragma once

#include <bit>
#include <tgraph/comm/combine.hpp>
#include <tgraph/cuda/thread.hpp>

namespace tgraph::detail::cuda {

inline Walk<> walk_of(const Nest& nest) {
  return Walk<>(Axes(nest, cpu::strided::any_loop, cpu::strided::by_output));
}

/// `Rest` is the type of the operands after the first.
template <class O, class Out, class In, class Rest>
TGRAPH_HOST_DEVICE Out applied(const auto& read) {
  if constexpr (O::arity == 1) {
    return static_cast<Out>(O::template apply<Out>(read(In{}, 0)));
  } else if constexpr (O::arity == 2) {
    return static_cast<Out>(O::template apply<Out>(read(In{}, 0), read(Rest{}, 1)));
  } else {
    return static_cast<Out>(O::template apply<Out>(read(In{}, 0), read(Rest{}, 1), read(Rest{}, 2)));
  }
}

template <class O, class Out, class In, class Rest = In>
struct Map {
  Walk<> walk;
  Tensors tensors;

  TGRAPH_HOST_DEVICE void operator()(Index point) const {
    const Offsets at = walk.at(point);
    tensors.write(
        at, applied<O, Out, In, Rest>([&](auto type, int k) { return tensors.read<decltype(type)>(k, at); }));
  }
};

/// A value that needs no operand. Its walk gives the element's global row-major index as the offset of in[0].
template <class T>
struct Generate {
  enum class Kind : std::uint8_t { constant, seed, key, index, uniform };

  Walk<> walk;
  Tensors tensors;
  Kind kind;
  const StepBlock* step;
  T value = {};
  Index first = 0;  // added to the index; for a key, its stream

  TGRAPH_HOST_DEVICE void operator()(Index point) const {
    const Offsets at = walk.at(point);
    const Index index = first + at.in[0];
    T result = value;
    if (kind == Kind::seed) result = static_cast<T>(step->seed);
    if (kind == Kind::key) result = static_cast<T>(random_bits(step->key, static_cast<std::uint64_t>(first)));
    if (kind == Kind::index) result = static_cast<T>(index);
    if (kind == Kind::uniform)
      result = static_cast<T>(
          random_unit(*static_cast<const std::uint64_t*>(tensors.in[0]), static_cast<std::uint64_t>(index)));
    tensors.write(at, result);
  }
};

template <class T>
struct Combine {
  T* total;
  const T* share;
  Reduction reduction;
  int ranks;

  TGRAPH_HOST_DEVICE void operator()(Index i) const {
    using enum Reduction;
    if constexpr (std::floating_point<T>) {
      if (reduction == mean) return static_cast<void>(total[i] /= static_cast<T>(ranks));
    }
    total[i] = reduction == max || reduction == any   ? comm::combined<max>(total[i], share[i])
               : reduction == min || reduction == all ? comm::combined<min>(total[i], share[i])
               : reduction == product                 ? comm::combined<product>(total[i], share[i])
                                                      : comm::combined<sum>(total[i], share[i]);
  }
};

/// The loop that indices select along.
struct Lookup {
  Range rows;
  Index pitch;
  StepBlock* step;

  /// The row of this piece, or -1. An index outside the whole table is a fault. Threads that report at once
  /// write whole words, so the index that stays is one of the bad ones.
  [[nodiscard]] TGRAPH_HOST_DEVICE Index row(const Tensors& tensors, const Offsets& at) const {
    const i64 index = tensors.read<i64>(1, at);
    if (index < 0 || index >= rows.global) {
      step->has_fault = 1;
      step->bad_index = index;
      step->bad_size = rows.global;
      return -1;
    }
    return index >= rows.offset && index < rows.offset + rows.size ? index - rows.offset : -1;
  }
};

template <class T>
struct GatherRows {
  Walk<> walk;
  Tensors tensors;
  Lookup lookup;

  TGRAPH_HOST_DEVICE void operator()(Index point) const {
    Offsets at = walk.at(point);
    const Index row = lookup.row(tensors, at);
    at.in[0] += row * lookup.pitch;
    tensors.write(at, row < 0 ? T{} : tensors.read<T>(0, at));
  }
};

/// Each element of the table belongs to one thread, which adds its terms in their order. So there are no
/// atomics, and the sums are the same in every run.
template <class T>
struct ScatterRows {
  static constexpr int threads = 256;
  struct Shared {
    Index rows[threads];
  };

  Walk<> kept;   // the loops that the table has
  Walk<> terms;  // those along which indices may repeat
  Tensors tensors;
  Lookup lookup;
  Index owners;                // threads for each point of `kept`, which divide the rows among them
  bool shares_indices = true;  // whether all those points have the same

  ScatterRows(const Walk<>& of_table, const Walk<>& repeats, const Tensors& given, const Lookup& along)
      : kept(of_table), terms(repeats), tensors(given), lookup(along) {
    constexpr Index enough_threads = 1 << 19;
    const Index wanted =
        std::min({enough_threads / (groups() * threads + 1), terms.points, lookup.rows.size});
    owners = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::max<Index>(wanted, 1))));
    for (int i = 0; i < kept.rank; ++i) shares_indices = shares_indices && kept.axes[i].stride.in[1] == 0;
  }

  [[nodiscard]] TGRAPH_HOST_DEVICE Index groups() const { return ceil_div(kept.points, threads); }
  [[nodiscard]] Index blocks() const { return groups() * owners; }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const Index owner = block.index / groups(), first = block.index % groups() * threads;
    const auto own_row = [&](const Offsets& at) {
      const Index row = lookup.row(tensors, at);
      return row >= 0 && (row & (owners - 1)) == owner ? row : -1;
    };
    for (Index term = 0; term < terms.points; term += threads) {
      const auto count = static_cast<int>(std::min(terms.points - term, Index{threads}));
      // The threads read shared indices once, together, and most stretches have none for this block.
      const auto find = [&](int i) {
        return i < count && (shared.rows[i] = own_row(terms.at(term + i))) >= 0;
      };
      if (shares_indices && !block.any(find)) continue;
      block.each([&](int thread) {
        if (first + thread >= kept.points) return;
        const Offsets start = kept.at(first + thread);
        TGRAPH_UNROLL_8
        for (int i = 0; i < count; ++i) {
          const Index row = shares_indices ? shared.rows[i] : own_row(terms.at(term + i, start));
          if (row < 0) continue;
          const Offsets at = terms.at(term + i, start);
          static_cast<T*>(tensors.out)[at.out + row * lookup.pitch] += tensors.read<T>(0, at);
        }
      });
    }
  }
};

}  // namespace tgraph::detail::cuda
