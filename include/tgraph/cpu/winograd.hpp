// Winograd's F(4 x 4, 3 x 3) convolution, which takes 36 multiplies for a tile of 16 outputs, in place of
// 144.
//
// Patches of the maps and the filters are transformed to 6 x 6 points. Each point is a matrix product over
// the channels, and a last transform makes the tile. Vectors run along channels or outputs, so none is
// shuffled.
#pragma once

#include <array>
#include <cstddef>
#include <tgraph/core/executor.hpp>
#include <tgraph/cpu/simd.hpp>
#include <tgraph/cpu/small_product.hpp>
#include <tgraph/cpu/winograd_problem.hpp>

namespace tgraph::detail::cpu::winograd {

/// The transforms along one side. The points come in three pairs: 0 and infinity, ±1, and ±2. All of the
/// maps' points but 1 are made of differences, so an offset that the inputs share costs no more bits than in
/// a direct sum.
template <class Vector>
struct Transforms {
  using Pair = std::array<Vector, 2>;
  static constexpr f32 p = 1, q = 2;

  static Vector add_times(Vector x, f32 factor, Vector y) { return xsimd::fma(Vector(factor), y, x); }

  /// `x(i)` gives the inputs.
  struct OfMaps {
    static constexpr Index size = patch;
    template <int Which>
    [[gnu::always_inline]] static Pair pair(const auto& x) {
      if constexpr (Which == 0) {
        return {add_times(x(4) - x(2), q * q, x(0) - x(2)), add_times(x(5) - x(3), q * q, x(1) - x(3))};
      } else if constexpr (Which == 1) {
        return {add_times(x(4) + x(3), -q * q, x(2) + x(1)), add_times(x(4) - x(3), -q * q, x(2) - x(1))};
      } else {
        const Vector even = x(4) - x(2), odd = x(3) - x(1);
        return {add_times(even, q, odd), xsimd::fnma(Vector(q), odd, even)};
      }
    }
  };

  struct OfFilters {
    static constexpr Index size = taps;
    template <int Which>
    [[gnu::always_inline]] static Pair pair(const auto& x) {
      if constexpr (Which == 0) {
        return {x(0), x(2)};
      } else {
        constexpr f32 own = Which == 1 ? p : q;
        const Vector even = add_times(x(0), own * own, x(2));
        return {add_times(even, own, x(1)), xsimd::fnma(Vector(own), x(1), even)};
      }
    }
  };

  /// From the points back to outputs. It also divides by the interpolation's denominators.
  [[gnu::always_inline]] static std::array<Vector, side> back(const auto& x) {
    constexpr f32 by_0 = 1 / (p * p * q * q), by_p = 1 / (2 * p * p * (p * p - q * q)),
                  by_q = 1 / (2 * q * q * (q * q - p * p));
    const Vector even_p = (x(2) + x(3)) * by_p, odd_p = (x(2) - x(3)) * (by_p * p);
    const Vector even_q = (x(4) + x(5)) * by_q, odd_q = (x(4) - x(5)) * (by_q * q);
    return {add_times(even_p + even_q, by_0, x(0)), odd_p + odd_q, add_times(even_p * (p * p), q * q, even_q),
            add_times(add_times(x(1), p * p, odd_p), q * q, odd_q)};
  }

  /// Two rows of the points of the square `x(i, j)`. They are as many as fit the registers, and taking the
  /// rows in turn keeps the transformed operands small.
  template <class Of, int Which>
  [[gnu::always_inline]] static void two_rows(const auto& x, f32* to, Index pitch) {
    Pair columns[std::size_t{Of::size}];
#pragma GCC unroll 6
    for (Index j = 0; j < Of::size; ++j)
      columns[j] = Of::template pair<Which>([&](Index i) { return x(i, j); });
#pragma GCC unroll 2
    for (std::size_t row = 0; row < 2; ++row) {
      const auto along = [&](Index j) { return columns[j][row]; };
      const auto store = [&](const Pair& pair) {
        pair[0].store_unaligned(to);
        pair[1].store_unaligned(to + pitch);
        to += 2 * pitch;
      };
      store(Of::template pair<0>(along));
      store(Of::template pair<1>(along));
      store(Of::template pair<2>(along));
    }
  }
};

template <class Arch>
class Worker {
  using Vector = xsimd::batch<f32, Arch>;
  using Transform = Transforms<Vector>;
  static constexpr Index lanes = Vector::size;

 public:
  /// `scratch` holds `block.bytes()`.
  Worker(const Convolution& problem, const Block& block, std::byte* scratch)
      : p_(problem),
        block_(block),
        maps_(reinterpret_cast<f32*>(scratch)),
        filters_(maps_ + Block::at_once * block.maps_pitch()),
        sums_(filters_ + Block::at_once * block.filters_pitch()) {}

  static Index tasks(const Convolution& problem, const Block& block) {
    return ceil_div(problem.tiles(), block.tiles) * ceil_div(problem.outputs.size(), block.outputs) *
           problem.groups.size();
  }

  void run(Index task) {
    const auto next_piece = [&task](Index size, Index each) {
      const Index pieces = ceil_div(size, each), piece = task % pieces;
      task /= pieces;
      return Span{0, size}.from(piece * each, each);
    };
    tiles_ = next_piece(p_.tiles(), block_.tiles);
    outputs_ = next_piece(p_.outputs.size(), block_.outputs);
    group_ = p_.groups.offset(task);
    const Span all{0, p_.channels.size()};
    for (Index first = 0; first < all.end(); first += block_.channels) {
      const Span channels = all.from(first, block_.channels);
      add_rows<0>(channels);
      add_rows<1>(channels);
      add_rows<2>(channels);
    }
    for_each_tile([&](Index number, Steps at, Index height, Index width) {
      finish(sums_ + number * columns(), p_.out + at.c, height, width);
    });
  }

 private:
  [[nodiscard]] Index columns() const { return round_up(outputs_.count, widest_vector); }

  /// Calls `visit(number in the task, offsets, height, width)`.
  void for_each_tile(const auto& visit) const {
    const auto& [down, across] = p_.sides;
    Index x = tiles_.first % across.tiles() * side, y = tiles_.first / across.tiles() % down.tiles() * side;
    Index image = tiles_.first / (across.tiles() * down.tiles());
    for (Index number = 0; number < tiles_.count; ++number) {
      visit(number, group_ + p_.images.offset(image) + down.stride * y + across.stride * x,
            std::min(side, down.size - y), std::min(side, across.size - x));
      x += side;
      if (x < across.size) continue;
      x = 0;
      y += side;
      if (y < down.size) continue;
      y = 0;
      ++image;
    }
  }

  /// Adds the share of `channels` to two rows of the points' sums.
  template <int Which>
  void add_rows(Span channels) const {
    // The last vector may reach back before its block.
    const Index back = std::max<Index>(lanes - channels.count, 0);
    transform_maps<Which>({channels.first - back, channels.count + back});
    transform_filters<Which>(channels);
    multiply(Which, channels, back);
  }

  template <int Which>
  [[gnu::noinline, gnu::flatten]] void transform_maps(Span channels) const {
    const Index pitch = block_.maps_pitch();
    for_each_tile([&](Index number, Steps at, Index height, Index width) {
      // Past the edge, the last input stands in. No output that is kept depends on it.
      Index rows[patch], columns[patch];
      for (Index i = 0; i < patch; ++i) {
        rows[i] = std::min(i, height + taps - 2) * p_.sides[0].stride.a;
        columns[i] = std::min(i, width + taps - 2) * p_.sides[1].stride.a;
      }
      const f32* const from = p_.maps + at.a + channels.first;
      f32* const to = maps_ + number * block_.channels;
      for (Index next = 0; next < channels.count; next += lanes) {
        const Index c = std::min(next, channels.count - lanes);
        Transform::template two_rows<typename Transform::OfMaps, Which>(
            [&](Index i, Index j) { return Vector::load_unaligned(from + c + rows[i] + columns[j]); }, to + c,
            pitch);
      }
    });
  }

  /// Where the vector of outputs from `column` on starts. The last one overlaps those before it.
  [[nodiscard]] Index start_of(Index column) const {
    return std::min(outputs_.first + column, p_.outputs.size() - lanes);
  }

  template <int Which>
  [[gnu::noinline, gnu::flatten]] void transform_filters(Span channels) const {
    const Index pitch = block_.filters_pitch(), down = p_.sides[0].tap, across = p_.sides[1].tap;
    const Index width = columns(), first = outputs_.first, last = start_of(width);
    for (Index c = 0; c < channels.count; ++c) {
      const f32* const row = p_.filters + group_.b + (channels.first + c) * p_.channels.stride().b;
      f32* const to = filters_ + c * width;
      for (Index k = 0; k < width; k += lanes) {
        const f32* const from = row + std::min(first + k, last);
        Transform::template two_rows<typename Transform::OfFilters, Which>(
            [&](Index i, Index j) { return Vector::load_unaligned(from + i * down + j * across); }, to + k,
            pitch);
      }
    }
  }

  [[gnu::noinline]] void multiply(Index rows, Span channels, Index skipped) const {
    for (Index i = 0; i < Block::at_once; ++i) {
      const Index point = rows * Block::at_once + i;
      SmallProduct<f32, Arch>::multiply({maps_ + i * block_.maps_pitch() + skipped, block_.channels, 1},
                                        filters_ + i * block_.filters_pitch(),
                                        sums_ + point * block_.sums_pitch(), tiles_.count, columns(),
                                        channels.count, channels.first > 0);
    }
  }

  /// Turns a tile's sums into its outputs.
  [[gnu::noinline, gnu::flatten]] void finish(const f32* sums, f32* out, Index height, Index width) const {
    const Index pitch = block_.sums_pitch(), down = p_.sides[0].stride.c, across = p_.sides[1].stride.c;
    const bool accumulate = p_.accumulate;
    for (Index k = 0; k < outputs_.count; k += lanes) {
      const Index start = start_of(k), overlap = outputs_.first + k - start;
      const Vector bias = p_.bias == nullptr ? Vector(0.0F) : Vector::load_unaligned(p_.bias + start);
      std::array<Vector, side> rows[patch];
#pragma GCC unroll 6
      for (Index i = 0; i < patch; ++i)
        rows[i] = Transform::back(
            [&](Index j) { return Vector::load_aligned(sums + (i * patch + j) * pitch + k); });
      for (Index x = 0; x < width; ++x) {
        const auto column = Transform::back([&](Index i) { return rows[i][static_cast<std::size_t>(x)]; });
#pragma GCC unroll 4
        for (Index y = 0; y < side; ++y) {
          if (y == height) break;
          f32* const to = out + y * down + x * across + start;
          const Vector sum = column[static_cast<std::size_t>(y)] + bias;
          if (overlap > 0) {
            store_from(overlap, sum, to, accumulate);
          } else if (accumulate) {
            (sum + Vector::load_unaligned(to)).store_unaligned(to);
          } else {
            sum.store_unaligned(to);
          }
        }
      }
    }
  }

  [[gnu::noinline]] static void store_from(Index lane, Vector sum, f32* to, bool accumulate) {
    f32 values[Vector::size];
    sum.store_unaligned(values);
    for (; lane < lanes; ++lane) to[lane] = accumulate ? values[lane] + to[lane] : values[lane];
  }

  const Convolution& p_;
  Block block_;
  f32 *maps_, *filters_, *sums_;  // for each point, [tile, channel], [channel, output] and [tile, output]
  // Of the present task.
  Span tiles_{}, outputs_{};
  Steps group_{};
};

/// `scratch_bytes` holds the least block at least.
template <class Arch>
void convolve(const Convolution& problem, Executor& executor, std::byte* scratch, Index scratch_bytes) {
  const Index workers = std::min<Index>(executor.workers(), scratch_bytes / Block::least(problem).bytes());
  const Block block = Block::within(problem, scratch_bytes / workers, workers);
  const auto make = [&](Index share) {
    return Worker<Arch>(problem, block, scratch + share * block.bytes());
  };
  executor.for_each_with(workers, make, Worker<Arch>::tasks(problem, block),
                         [](Worker<Arch>& worker, Index task) { worker.run(task); });
}

}  // namespace tgraph::detail::cpu::winograd
