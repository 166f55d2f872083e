// Kernels with one thread for each element of the result: maps from the ops' scalar definitions, copies,
// fills, random numbers and look-ups.
#pragma once

#include <tgraph/comm/combine.hpp>
#include <tgraph/cuda/thread.hpp>
#include <tgraph/ops/elementwise.hpp>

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
  Walk<> kept;   // the loops that the table has
  Walk<> terms;  // those along which indices may repeat
  Index owners;  // threads for each point of `kept`, which divide the rows among them
  Tensors tensors;
  Lookup lookup;

  TGRAPH_HOST_DEVICE void operator()(Index i) const {
    const Offsets start = kept.at(i % kept.points);
    const Index owner = i / kept.points;
    for (Index term = 0; term < terms.points; ++term) {
      const Offsets at = terms.at(term, start);
      const Index row = lookup.row(tensors, at);
      if (row >= 0 && (row & (owners - 1)) == owner) {
        T& total = static_cast<T*>(tensors.out)[at.out + row * lookup.pitch];
        total = added(total, tensors.read<T>(0, at));
      }
    }
  }
};

/// A thread takes a whole line.
template <class O, class Out, class In>
struct WholeLines {
  Walk<> walk;
  Tensors tensors;
  cpu::strided::Axis along;

  TGRAPH_HOST_DEVICE void operator()(Index point) const {
    const Offsets at = walk.at(point);
    O::template line<In>({static_cast<Out*>(tensors.out) + at.out, along.stride.out},
                         {static_cast<const In*>(tensors.in[0]) + at.in[0], along.stride.in[0]}, along.size);
  }
};

}  // namespace tgraph::detail::cuda
