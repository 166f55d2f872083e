// Recognises a contraction that is a 3 x 3 convolution, and cuts it into blocks for Winograd's algorithm.
//
// A depth loop and a row loop with one stride in an operand are a window's taps and its positions. Only the
// channels of a block decide the order of a sum, and they do not depend on the number of workers.
#pragma once

#include <algorithm>
#include <optional>
#include <tgraph/cpu/gemm_product.hpp>

namespace tgraph::detail::cpu::winograd {

using gemm::Group, gemm::Role, gemm::Span, gemm::Steps;

inline constexpr Index taps = 3;                 // of a filter, along each side
inline constexpr Index side = 4;                 // of a tile of outputs
inline constexpr Index patch = side + taps - 1;  // of the inputs that a tile reads, and of a transform
inline constexpr Index widest_vector = alignment / sizeof(f32);

/// In each stride, `a` is the maps and `b` the filters. Channels are adjacent in the maps, and outputs in the
/// filters and the result.
struct Convolution {
  /// The height or the width.
  struct Side {
    Index size = 0;
    Steps stride{};
    Index tap = 0;  // the stride in the filters

    [[nodiscard]] Index tiles() const { return ceil_div(size, side); }
  };

  /// Nothing if the nest is no such convolution, or if it would gain too little.
  static std::optional<Convolution> of(const Nest& nest) {
    if (nest.loops.size() < 6 || is_encoded(nest.stored[0]) || is_encoded(nest.stored[1])) return {};
    for (const int maps : {0, 1}) {
      Convolution found;
      if (found.read(nest, maps) && found.gains()) return found;
    }
    return {};
  }

  [[nodiscard]] Index tiles() const { return images.size() * sides[0].tiles() * sides[1].tiles(); }

  const f32 *maps = nullptr, *filters = nullptr;
  const f32* bias = nullptr;  // the nest's addend, if it has one value for each output
  f32* out = nullptr;
  bool accumulate = false;
  Side sides[2];
  Group groups, images, channels, outputs;

 private:
  bool read(const Nest& nest, int operand) {
    maps = static_cast<const f32*>(nest.in[operand]);
    filters = static_cast<const f32*>(nest.in[1 - operand]);
    bias = is_narrow(nest.stored[2]) ? nullptr : static_cast<const f32*>(nest.in[2]);
    out = static_cast<f32*>(nest.out);
    accumulate = nest.accumulate;
    const auto steps = [&](int f) {
      return Steps{nest.loops[f].in[operand], nest.loops[f].in[1 - operand], nest.loops[f].out};
    };
    const auto size = [&](int f) { return nest.loops[f].range.size; };
    bool taken[max_factors] = {};
    int found = 0;
    for (int tap = 0; tap < nest.loops.size(); ++tap) {
      if (size(tap) != taps || role_of(steps(tap)) != Role::depth) continue;
      for (int f = 0; f < nest.loops.size() && found < 2 && !taken[tap]; ++f) {
        if (taken[f] || size(f) == 1 || role_of(steps(f)) != Role::rows || steps(f).a != steps(tap).a)
          continue;
        sides[found++] = {size(f), steps(f), steps(tap).b};
        taken[f] = taken[tap] = true;
      }
    }
    if (found < 2) return false;
    for (int f = 0; f < nest.loops.size(); ++f) {
      const Role role = role_of(steps(f));
      if (size(f) > 1 && nest.loops[f].in[2] != (role == Role::columns ? steps(f).c : 0)) bias = nullptr;
      Group& group = role == Role::batch     ? groups
                     : role == Role::rows    ? images
                     : role == Role::columns ? outputs
                                             : channels;
      if (!taken[f]) group.add(size(f), steps(f));
    }
    channels.arrange([](Steps stride) { return strided::distance(stride.a); });
    outputs.arrange([](Steps stride) { return strided::distance(stride.c); });
    return channels.is_run(widest_vector) && channels.stride().a == 1 && outputs.is_run(widest_vector) &&
           outputs.stride() == Steps{0, 1, 1};
  }

  [[nodiscard]] bool gains() const {
    constexpr Index transform = 250;  // takes as long as this many multiply-adds
    const Index pairs = channels.size() * outputs.size();
    const Index direct = taps * taps * images.size() * sides[0].size * sides[1].size * pairs;
    return patch * patch * tiles() * pairs +
               transform * (pairs + tiles() * (channels.size() + outputs.size())) <
           direct / 4 * 3;
  }
};

/// A task is a block of tiles by a block of outputs. It goes through the channels a block at a time.
struct Block {
  Index tiles, outputs, channels;

  static constexpr Index at_once = 2 * patch;  // of the points of the operands' transforms

  /// The smallest for these channels.
  static Block least(const Convolution& problem) {
    constexpr Index most_channels = 32;
    const Index channels = problem.channels.size();
    return {2, widest_vector, round_up(ceil_div(channels, ceil_div(channels, most_channels)), widest_vector)};
  }

  /// The largest in `bytes` that leaves each of `workers` as many tasks.
  static Block within(const Convolution& problem, Index bytes, Index workers) {
    Block block = least(problem);
    // A task transforms its maps and its filters, so a block that is near square repeats the least work.
    for (bool grew = true; grew;) {
      const Block wider{block.tiles, block.outputs + widest_vector, block.channels};
      const Block taller{block.tiles + 2, block.outputs, block.channels};
      const bool may_widen = block.outputs < problem.outputs.size() && wider.bytes() <= bytes;
      const bool may_heighten = block.tiles < problem.tiles() && taller.bytes() <= bytes;
      grew = may_widen || may_heighten;
      if (grew) block = may_widen && (!may_heighten || block.outputs <= 2 * block.tiles) ? wider : taller;
    }
    const Index across = ceil_div(problem.outputs.size(), block.outputs);
    block.outputs = round_up(ceil_div(problem.outputs.size(), across), widest_vector);
    Index down = ceil_div(problem.tiles(), block.tiles);
    while ((round_up(down * across, workers) - down * across) * 8 > down * across &&
           problem.tiles() > 12 * down)
      ++down;
    block.tiles = round_up(ceil_div(problem.tiles(), down), 2);
    return block;
  }

  // Elements from one point's matrix to the next. The spare cache line keeps them off the same cache sets.
  [[nodiscard]] Index maps_pitch() const { return tiles * channels + widest_vector; }
  [[nodiscard]] Index filters_pitch() const { return channels * outputs + widest_vector; }
  [[nodiscard]] Index sums_pitch() const { return tiles * outputs + widest_vector; }
  [[nodiscard]] Index bytes() const {
    return (at_once * (maps_pitch() + filters_pitch()) + patch * patch * sums_pitch()) * Index{sizeof(f32)};
  }
};

}  // namespace tgraph::detail::cpu::winograd
