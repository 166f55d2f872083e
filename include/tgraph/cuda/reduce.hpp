// Reductions and dot products. A block takes a few outputs and a part of their terms; the cuts depend on the
// nest alone, so every run gives the same bits.
#pragma once

#include <bit>
#include <tgraph/cuda/thread.hpp>

namespace tgraph::detail::cuda {

/// The axes of a reduction.
struct ReducedAxes {
  Axes kept, reduced;

  explicit ReducedAxes(const Nest& nest)
      : kept(nest, cpu::strided::is_kept, cpu::strided::by_output),
        reduced(nest, cpu::strided::is_reduced, by_input) {}

  static Index by_input(const Offsets& stride) { return cpu::strided::distance(stride.in[0]); }
};

template <class T>
struct Reduce {
  static constexpr int threads = 256;
  struct Shared {
    T values[threads];
  };

  /// The most partial results that wait for a second launch.
  static constexpr Index most_shares = 1 << 15;
  static constexpr Index least_part = 1 << 14;  // terms of a block

  static Index scratch_bytes(Index points) {
    return std::min(most_shares, points / least_part * threads) * Index{sizeof(T)};
  }

  Walk<> kept, reduced;
  Tensors tensors;
  Fold<T> fold;
  bool multiplies;
  T* shares;              // [part, output]
  bool is_final = false;  // its terms are the shares
  Index parts = 1;
  int along = 1;  // threads for each output
  int step = 1;   // between two of those

  Reduce(const Nest& nest, Reduction reduction, bool is_dot, std::byte* scratch, Index scratch_size)
      : tensors(nest), fold{reduction}, multiplies(is_dot), shares(reinterpret_cast<T*>(scratch)) {
    const ReducedAxes axes(nest);
    kept = Walk<>(axes.kept);
    reduced = Walk<>(axes.reduced);
    const auto fitted = [](Index count, int most) {
      return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<Index>(count, 1, most))));
    };
    // Neighbouring threads read neighbouring elements.
    const bool by_rows =
        ReducedAxes::by_input(axes.reduced[0].stride) <= ReducedAxes::by_input(axes.kept[0].stride);
    along = by_rows ? fitted(reduced.points / 4, threads) : threads / fitted(kept.points, 32);
    step = by_rows ? 1 : threads / along;
    if (kept.points == 0) return;
    constexpr Index enough_blocks = 512;
    parts = std::max<Index>(
        1, std::min({enough_blocks / groups(), reduced.points * (threads / along) / least_part,
                     scratch_size / Index{sizeof(T)} / kept.points}));
  }

  [[nodiscard]] TGRAPH_HOST_DEVICE Index groups() const { return ceil_div(kept.points, threads / along); }
  [[nodiscard]] Index blocks() const { return groups() * (is_final ? 1 : parts); }

  [[nodiscard]] TGRAPH_HOST_DEVICE T term(Index output, const Offsets& start, Index number) const {
    if (is_final) return shares[number * kept.points + output];
    const Offsets at = reduced.at(number, start);
    return multiplies ? static_cast<T>(tensors.read<T>(0, at) * tensors.read<T>(1, at))
                      : tensors.read<T>(0, at);
  }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const Index part = block.index / groups();
    const Index length = is_final ? parts : ceil_div(reduced.points, parts);
    const Index end = is_final ? parts : std::min(reduced.points, (part + 1) * length);
    const auto output_of = [&](int thread) {
      return block.index % groups() * (threads / along) + (step == 1 ? thread / along : thread % step);
    };
    block.each([&](int thread) {
      T total = fold.identity();
      if (const Index output = output_of(thread); output < kept.points) {
        const Offsets start = kept.at(output);
        for (Index i = part * length + thread / step % along; i < end; i += along)
          total = fold(total, term(output, start, i));
      }
      shared.values[thread] = total;
    });
    fold.across(block, shared.values, along, step);
    block.each([&](int thread) {
      const Index output = output_of(thread);
      if (thread / step % along != 0 || output >= kept.points) return;
      if (is_final || parts == 1) return tensors.write(kept.at(output), shared.values[thread]);
      shares[part * kept.points + output] = shared.values[thread];
    });
  }
};

}  // namespace tgraph::detail::cuda
