// One worker's part of a matrix product. It packs a block of a, then passes b by it in narrow blocks,
// each packed just before use. Workers share nothing and never wait for one another.
#pragma once

#include <cstddef>
#include <tgraph/cpu/gemm_blocking.hpp>
#include <tgraph/cpu/gemm_pack.hpp>
#include <tgraph/cpu/gemm_prefetch.hpp>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/gemm_tile.hpp>
#include <tgraph/cpu/gemm_vector.hpp>

namespace tgraph::detail::cpu::gemm {

template <class T, class Arch>
class Worker {
  using Tile = gemm::Tile<T, Arch>;

 public:
  /// `scratch` holds `blocking.block.bytes()`.
  Worker(const Product<T>& product, const Blocking<T, Arch>& blocking, std::byte* scratch)
      : product_(product),
        blocking_(blocking),
        a_panels_(reinterpret_cast<T*>(scratch)),
        b_panels_(reinterpret_cast<T*>(scratch + blocking.block.a_bytes())),
        a_rows_(reinterpret_cast<Index*>(scratch + blocking.block.a_bytes() + blocking.block.b_bytes())),
        c_rows_(a_rows_ + blocking.block.rows),
        b_columns_(c_rows_ + blocking.block.rows),
        c_columns_(b_columns_ + blocking.block.columns) {}

  void run(Index task) {
    const auto next_piece = [&task](const Group& group, Index pieces, Index size) {
      const Index piece = task % pieces;
      task /= pieces;
      return Span{0, group.size()}.from(piece * size, size);
    };
    const Span rows = next_piece(product_.rows, blocking_.row_tasks, blocking_.block.rows);
    const Span columns = next_piece(product_.columns, blocking_.column_tasks, blocking_.task_columns);
    const Span batch = next_piece(product_.batch, blocking_.batch_tasks, blocking_.task_batch);
    product_.rows.list(&Steps::a, rows.first, rows.count, a_rows_);
    product_.rows.list(&Steps::c, rows.first, rows.count, c_rows_);
    const bool unpacked = VectorProduct<T, Arch>::suits(product_);
    for (Index entry = batch.first; entry < batch.end(); ++entry) {
      const Steps at = product_.batch.offset(entry);
      if (unpacked) {
        VectorProduct<T, Arch>::multiply(product_, at, columns);
      } else {
        multiply(product_.a + at.a, product_.b + at.b, product_.c + at.c, rows.count, columns);
      }
    }
  }

 private:
  void multiply(Source<T> a, Source<T> b, T* c, Index rows, Span columns) {
    const auto& block = blocking_.block;
    const Span depth{0, product_.depth.size()};
    for (Index k = 0; k < depth.end(); k += block.depth) {
      const Span along = depth.from(k, block.depth);
      Packer<T, Arch, Tile::rows>::pack(a, a_rows_, rows, product_.depth, &Steps::a, along, a_panels_);
      for (Index j = columns.first; j < columns.end(); j += block.columns) {
        const Span across = columns.from(j, block.columns);
        product_.columns.list(&Steps::b, j, across.count, b_columns_);
        product_.columns.list(&Steps::c, j, across.count, c_columns_);
        Packer<T, Arch, Tile::columns>::pack(b, b_columns_, across.count, product_.depth, &Steps::b, along,
                                             b_panels_);

        // The next block of b lies beside this one, or starts the next depth block.
        const bool wraps = across.end() == columns.end();
        const Span next_across = columns.from(wraps ? columns.first : across.end(), block.columns);
        const Span next_along = wraps ? depth.from(along.end(), block.depth) : along;
        const Index tiles = ceil_div(rows, Tile::rows) * ceil_div(across.count, Tile::columns);
        Prefetcher next;
        if (next_along.count > 0)
          next = {b, &Steps::b, product_.columns, next_across, product_.depth, next_along, tiles};
        multiply_blocks(c, rows, across.count, along.count, product_.accumulate || k > 0, next);
      }
    }
  }

  void multiply_blocks(T* c, Index rows, Index columns, Index depth, bool add, Prefetcher next) const {
    const Index a_pitch = panel_pitch(Tile::rows, depth, sizeof(T));
    const Index b_pitch = panel_pitch(Tile::columns, depth, sizeof(T));
    const bool all_adjacent = adjacent(c_columns_, columns);
    const T* a = a_panels_;
    for (Index i = 0; i < rows; i += Tile::rows, a += a_pitch) {
      const Index height = std::min(Tile::rows, rows - i);
      const T* b = b_panels_;
      for (Index j = 0; j < columns; j += Tile::columns, b += b_pitch) {
        const Index width = std::min(Tile::columns, columns - j);
        next.advance();
        Tile::multiply(a, b, depth,
                       {c, c_rows_ + i, c_columns_ + j, height, width,
                        all_adjacent || adjacent(c_columns_ + j, width), add});
      }
    }
  }

  const Product<T>& product_;
  const Blocking<T, Arch>& blocking_;
  T* a_panels_;
  T* b_panels_;
  // The offset of each row and column of the present blocks.
  Index* a_rows_;
  Index* c_rows_;
  Index* b_columns_;
  Index* c_columns_;
};

}  // namespace tgraph::detail::cpu::gemm
