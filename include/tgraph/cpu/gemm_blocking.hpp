// Cuts a matrix product into blocks that suit the caches and fit the scratch, and into tasks.
//
// Only the depth of a block decides the order of a sum, and it does not depend on the number of
// workers. Rows and columns are cut between tiles, in whatever way shares out the work.
#pragma once

#include <algorithm>
#include <tgraph/cpu/gemm_pack.hpp>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/gemm_tile.hpp>

namespace tgraph::detail::cpu::gemm {

template <class T, class Arch>
struct Blocking {
  static constexpr Index tile_rows = Tile<T, Arch>::rows;
  static constexpr Index tile_columns = Tile<T, Arch>::columns;
  static constexpr Index element = sizeof(T);

  static constexpr Index max_depth = tile_columns * element <= 128 ? 384 : 256;
  static constexpr Index max_rows = 384;
  static constexpr Index max_columns = 256;
  static constexpr Index a_block_bytes = 387 * 1024;       // is read in order, once for each block of b
  static constexpr Index b_block_bytes = max_depth * 256;  // stays in the second-level cache
  static constexpr Index max_task_columns = 1536;          // the output stays in cache between depth blocks
  static constexpr Index shallow_depth = 32;               // as many streams as a processor follows
  static constexpr Index worker_multiplies = 1 << 17;      // less is not worth waking a thread for
  static constexpr Index team_bytes = 3 << 20;             // a large team makes do with smaller blocks,
  static constexpr Index least_worker_bytes = 128 << 10;   // but no smaller than this

  /// The extents of the packed blocks, and where they lie in one worker's scratch.
  struct Block {
    Index rows, columns, depth;
    bool has_pairs = false;

    /// Elements that a packed line takes.
    [[nodiscard]] Index line() const { return has_pairs ? round_up(ceil_div(depth, 2), 16) : depth; }
    [[nodiscard]] Index a_bytes() const { return rows / tile_rows * panel_bytes(tile_rows); }
    [[nodiscard]] Index b_bytes() const { return columns / tile_columns * panel_bytes(tile_columns); }
    /// Both blocks, then the offsets of each row and column.
    [[nodiscard]] Index bytes() const {
      return a_bytes() + b_bytes() + round_up((3 * rows + 2 * columns) * Index{sizeof(Index)}, alignment);
    }
    [[nodiscard]] Index panel_bytes(Index width) const {
      return panel_pitch(width, line(), element) * element;
    }
  };

  /// Enough for the preferred blocks whichever operand becomes a. It never falls as a size grows.
  static Index scratch_bytes(const Sizes& sizes, int workers) {
    if (sizes.multiplies() == 0) return 0;
    const Index depth = std::min(sizes.depth, max_depth);
    const auto bytes = [&](Index rows, Index columns) {
      rows = std::min(round_up(rows, tile_rows), max_rows);
      columns = std::min(round_up(columns, tile_columns), max_columns);
      const Index a = std::min(rows * depth * element, a_block_bytes);
      const Index b =
          std::min(columns * depth * element, std::max(b_block_bytes, tile_columns * depth * element));
      const Index padding = (2 * (rows / tile_rows + columns / tile_columns) + 1) * alignment;
      return round_up(a + b + padding + (3 * rows + 2 * columns) * Index{sizeof(Index)}, alignment);
    };
    const Index each = std::max(bytes(sizes.rows, sizes.columns), bytes(sizes.columns, sizes.rows));
    const Index team = useful(sizes, workers);
    return std::min(each * team, std::max(team_bytes, least_worker_bytes * team));
  }

  /// If it `may_round`, the blocks hold pairs of bf16 where those gain.
  Blocking(const Product<T>& product, bool may_round, int available_workers, Index scratch) {
    const Sizes sizes = product.sizes();
    block = {tile_rows, tile_columns, preferred_depth(product, 2), true};
    if (!may_round || sizes.depth < 32 || block.bytes() > scratch)
      block = {tile_rows, tile_columns, preferred_depth(product, 1)};
    // The scratch is this short only if a loop that it was planned for has since become a sum.
    while (block.depth > 1 && block.bytes() > scratch) block.depth /= 2;
    workers = std::clamp<Index>(scratch / block.bytes(), 1, useful(sizes, available_workers));
    widen(sizes, scratch / workers);
    share_out(sizes);
  }

  Block block;
  Index workers;
  // A task is a block of rows by a range of columns, of several batch entries if they are small.
  Index task_batch, task_columns;
  Index batch_tasks, row_tasks, column_tasks;

 private:
  static Index useful(const Sizes& sizes, int workers) {
    // With few rows, the time goes into reading the other operand.
    const Index reading = 4 * sizes.batch * sizes.depth * std::max(sizes.rows, sizes.columns);
    return std::clamp<Index>(std::max(sizes.multiplies(), reading) / worker_multiplies, 1, workers);
  }

  /// Up to `limit` lines out of `size`, but at least one tile.
  static Index whole_tiles(Index size, Index limit, Index tile) {
    return std::min(round_up(size, tile), std::max(limit / tile * tile, tile));
  }

  /// The size of equal pieces of `size`: a multiple of `unit`, and at most `limit`, itself a multiple.
  static Index even_piece(Index size, Index limit, Index unit) {
    return round_up(ceil_div(size, ceil_div(size, limit)), unit);
  }

  /// `each` positions of it take the room of one element.
  static Index preferred_depth(const Product<T>& product, Index each) {
    const Sizes sizes = product.sizes();
    const Index most = each * max_depth;
    // With few rows the time goes into reading b, so a block takes the shape that reads it in order.
    const bool shallow =
        sizes.rows <= 4 * tile_rows && sizes.columns > 4 * tile_columns && product.columns.stride().b == 1;
    // A block of whole runs, or within one, can be read unpacked.
    const Index run = product.depth.run(0, sizes.depth);
    const Index piece =
        run < most ? even_piece(sizes.depth, most / run * run, run) : even_piece(run, most, each * 16);
    if (!shallow && run < sizes.depth && (run % piece == 0 || piece % run == 0)) return piece;
    return std::min(even_piece(sizes.depth, shallow ? shallow_depth : most, each * 16), sizes.depth);
  }

  /// Grows the block from one tile to what the caches and `bytes` of scratch hold.
  void widen(const Sizes& sizes, Index bytes) {
    const Index line_bytes = block.line() * element;
    block.rows = whole_tiles(sizes.rows, std::min(a_block_bytes / line_bytes, max_rows), tile_rows);
    block.columns =
        whole_tiles(sizes.columns, std::min(b_block_bytes / line_bytes, max_columns), tile_columns);
    while (block.bytes() > bytes && block.columns > tile_columns) block.columns -= tile_columns;
    while (block.bytes() > bytes && block.rows > tile_rows) block.rows -= tile_rows;
  }

  void share_out(const Sizes& sizes) {
    task_batch = std::max<Index>(worker_multiplies / (sizes.rows * sizes.columns * sizes.depth), 1);
    batch_tasks = ceil_div(sizes.batch, task_batch);
    row_tasks = ceil_div(sizes.rows, block.rows);
    // Few rows leave room for more columns, and so for longer streams of b.
    column_tasks = ceil_div(sizes.columns, (sizes.rows <= 8 ? 4 : 1) * max_task_columns);
    // Cut further until the last round of tasks leaves little idle time. Each cut packs one operand
    // once more, so it goes across the longer side.
    for (;;) {
      const Index tasks = batch_tasks * row_tasks * column_tasks;
      if ((round_up(tasks, workers) - tasks) * 32 <= tasks) break;
      const Index rows = sizes.rows / row_tasks, columns = sizes.columns / column_tasks;
      if (columns >= rows && columns >= 2 * tile_columns) {
        ++column_tasks;
      } else if (rows >= 2 * tile_rows) {
        ++row_tasks;
      } else {
        break;
      }
    }
    block.rows = round_up(ceil_div(sizes.rows, row_tasks), tile_rows);
    task_columns = round_up(ceil_div(sizes.columns, column_tasks), tile_columns);
    row_tasks = ceil_div(sizes.rows, block.rows);
    column_tasks = ceil_div(sizes.columns, task_columns);
  }
};

}  // namespace tgraph::detail::cpu::gemm
