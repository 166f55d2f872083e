// Products of small matrices in shared memory, by a block of 128 threads.
#pragma once

#include <tgraph/cuda/thread.hpp>

namespace tgraph::detail::cuda {

inline constexpr int tile_threads = 128;
inline constexpr int tile_rows = 32;

/// One spare column keeps the elements of a column in different banks.
template <class T, int Columns>
using SharedTile = T[tile_rows][static_cast<unsigned>(Columns) + 1];

/// A thread's part of a matrix of `tile_rows` rows: two of them, and every eighth column.
template <class T, int Columns>
struct TileSums {
  static constexpr int width = Columns / 8;
  T sums[2][static_cast<unsigned>(width)];

  /// Calls `visit(row, column, sum)` for each.
  TGRAPH_HOST_DEVICE void for_each(int thread, const auto& visit) {
    TGRAPH_UNROLL
    for (int i = 0; i < 2; ++i) {
      TGRAPH_UNROLL
      for (int j = 0; j < width; ++j) visit(thread / 8 * 2 + i, thread % 8 + 8 * j, sums[i][j]);
    }
  }

  TGRAPH_HOST_DEVICE void clear() {
    for_each(0, [](int, int, T& sum) { sum = 0; });
  }

  /// Adds the product of `a(row, k)` and `b(k, column)`.
  TGRAPH_HOST_DEVICE void add(int thread, int depth, const auto& a, const auto& b) {
    for (int k = 0; k < depth; ++k)
      for_each(thread, [&](int row, int column, T& sum) { sum += a(row, k) * b(k, column); });
  }
};

/// Sets `tile[row][column] = value(row, column)`, with neighbouring threads on neighbouring columns.
template <int Columns, class Tile>
TGRAPH_HOST_DEVICE void fill_tile(int thread, Tile& tile, const auto& value) {
  for (int i = thread; i < tile_rows * Columns; i += tile_threads)
    tile[i / Columns][i % Columns] = value(i / Columns, i % Columns);
}

}  // namespace tgraph::detail::cuda
