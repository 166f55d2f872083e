// Copies or adds a line or a tile of elements from one strided layout to another. Every kernel that needs
// this shares one instantiation for each element type.
#pragma once

#include <concepts>
#include <cstring>
#include <tgraph/core/dtype.hpp>
#include <tgraph/cpu/shuffle.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu::strided {

template <class T>
constexpr void put(T& to, T value, bool accumulate) {
  to = accumulate ? added(to, value) : value;
}

/// Neither xsimd nor g++'s vectorizer loads a bool.
template <class T>
using Stored = std::conditional_t<std::same_as<T, bool>, unsigned char, T>;

/// In elements: from row to row, and from column to column.
struct Layout {
  Index pitch;
  Index step;
};

using MoveTile = void (*)(void* to, Layout to_layout, const void* from, Layout from_layout, Index rows,
                          Index columns);

/// Source and destination are the same elements, or apart.
template <class T, class Arch, bool Add>
class Mover {
  using Item = Stored<T>;
  using Vector = xsimd::batch<Item, Arch>;
  static constexpr Index lanes = Vector::size;

 public:
  /// With a `to_step` of 0, elements are added in order.
  static void line(T* to, Index to_step, const T* from, Index from_step, Index count) {
    if (to_step == 1 && from_step == 1) return adjacent<1>(items(to), items(from), count);
    if (to_step == 1 && from_step == 0) return adjacent<0>(items(to), items(from), count);
    for (Index i = 0; i < count; ++i) put(to[i * to_step], from[i * from_step], Add);
  }

  static void tile(void* to_bytes, Layout to_layout, const void* from_bytes, Layout from_layout, Index rows,
                   Index columns) {
    T* const to = static_cast<T*>(to_bytes);
    const T* const from = static_cast<const T*>(from_bytes);
    if (to_layout.step == 1 && from_layout.step == 1) {
      for (Index row = 0; row < rows; ++row) {
        adjacent<1>(items(to + row * to_layout.pitch), items(from + row * from_layout.pitch), columns);
      }
    } else if (to_layout.step == 1 && from_layout.step == 0) {
      for (Index row = 0; row < rows; ++row) {
        adjacent<0>(items(to + row * to_layout.pitch), items(from + row * from_layout.pitch), columns);
      }
    } else {
      scattered(to, to_layout, from, from_layout, rows, columns);
    }
  }

 private:
  static Item* items(T* elements) { return reinterpret_cast<Item*>(elements); }
  static const Item* items(const T* elements) { return reinterpret_cast<const Item*>(elements); }

  /// Booleans are 0 or 1, so "or" works on their bytes.
  template <class V>
  static V sum(V a, V b) {
    if constexpr (std::same_as<T, bool>) {
      return static_cast<V>(a | b);
    } else if constexpr (std::same_as<V, T>) {
      return added(a, b);
    } else {
      return a + b;
    }
  }

  static void store(Item* to, Vector x) {
    (Add ? sum(Vector::load_unaligned(to), x) : x).store_unaligned(to);
  }

  template <Index Step>
  [[gnu::always_inline]] static void adjacent(Item* to, const Item* from, Index count) {
    const Vector first(*from);
    const auto load = [&](Index i) { return Step == 0 ? first : Vector::load_unaligned(from + i); };
    Index i = 0;
#pragma GCC unroll 2
    for (; i + lanes <= count; i += lanes) store(to + i, load(i));
    if (i == count) return;
    if (!Add && i > 0) return store(to + count - lanes, load(count - lanes));
    constexpr std::size_t few = 16 / sizeof(T);
    for (; i + Index{few} <= count; i += Index{few}) {
      Item part[few];
      for (Index k = 0; k < Index{few}; ++k) {
        part[k] = Add ? sum(to[i + k], from[(i + k) * Step]) : from[(i + k) * Step];
      }
      std::memcpy(to + i, part, sizeof(part));
    }
    for (; i < count; ++i) to[i] = Add ? sum(to[i], from[i * Step]) : from[i * Step];
  }

  static void scattered(T* to, Layout to_layout, const T* from, Layout from_layout, Index rows,
                        Index columns) {
    Index square_rows = 0;
    // A copy's last squares step back to end with the tile.
    const auto covered = [](Index count) { return Add || count < lanes ? count / lanes * lanes : count; };
    const Index square_columns = covered(columns);
    if constexpr (!std::same_as<T, bool>) {
      if (to_layout.step == 1 && from_layout.pitch == 1) square_rows = covered(rows);
      for (Index i = 0; i < square_rows; i += lanes) {
        for (Index j = 0; j < square_columns; j += lanes) {
          const Index row = std::min(i, rows - lanes), column = std::min(j, columns - lanes);
          square(to + row * to_layout.pitch + column, to_layout.pitch, from + row + column * from_layout.step,
                 from_layout.step);
        }
      }
    }
    for (Index row = 0; row < rows; ++row) {
      for (Index column = row < square_rows ? square_columns : 0; column < columns; ++column) {
        put(to[row * to_layout.pitch + column * to_layout.step],
            from[row * from_layout.pitch + column * from_layout.step], Add);
      }
    }
  }

  static void square(T* to, Index to_pitch, const T* from, Index from_step) {
    xsimd::batch<FloatLike<T>, Arch> lines[Vector::size];
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) {
      lines[i] = xsimd::bitwise_cast<FloatLike<T>>(Vector::load_unaligned(from + i * from_step));
    }
    transpose_square(lines);
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) store(to + i * to_pitch, xsimd::bitwise_cast<T>(lines[i]));
  }
};

/// Moves `count` elements, at least one.
template <class T, class Arch>
void move_line(T* to, Index to_step, const T* from, Index from_step, Index count, bool accumulate) {
  if (accumulate) return Mover<T, Arch, true>::line(to, to_step, from, from_step, count);
  Mover<T, Arch, false>::line(to, to_step, from, from_step, count);
}

}  // namespace tgraph::detail::cpu::strided
