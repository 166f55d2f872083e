// A product whose depth runs along the blocks of a quantized matrix. That is read where it lies. A worker
// rounds some rows of the other operand, and then passes the matrix's lines by them.
#pragma once

#include <tgraph/core/epilogue.hpp>
#include <tgraph/cpu/block_tile.hpp>
#include <tgraph/cpu/gemm_product.hpp>

namespace tgraph::detail::cpu::gemm {

template <class Arch>
class BlockProduct {
  using Vector = xsimd::batch<f32, Arch>;
  using Shape = BlockTile<Arch, 8>;  // which is that of both formats
  static constexpr Index lanes = Vector::size, length = Blocks::length;
  static constexpr Index most_blocks = 64, most_rows = 192;  // which stay in the second-level cache
  static constexpr Index stripe = 256;                       // of columns, for an epilogue

 public:
  /// One operand of the nest is quantized.
  explicit BlockProduct(const Nest& nest) : p_(nest, is_quantized(nest.stored[0])), blocks_(*nest.blocks) {
    p_.depth.arrange([](Steps stride) { return strided::distance(stride.b); });
    for (const Loop& loop : nest.loops) {
      const Index stride = loop.in[is_quantized(nest.stored[0]) ? 0 : 1];
      has_lines_ = has_lines_ && (loop.range.size == 1 || loop.out == 0 || stride % blocks_.pitch == 0);
    }
    first_ = blocks_.offset_of(p_.b.data) % blocks_.pitch;
    row_bytes_ = std::min(ceil_div(first_ % length + p_.depth.size(), length), most_blocks) *
                 Index{sizeof(RoundedBlock)};
  }

  [[nodiscard]] bool suits(Index scratch_bytes) const {
    return has_lines_ && p_.depth.is_dense(&Steps::b) && first_ + p_.depth.size() <= blocks_.pitch &&
           row_bytes_ <= scratch_bytes;
  }

  /// Returns whether it has added the nest's addend, or there is none.
  bool run(const Nest& nest, Executor& executor, std::byte* scratch, Index scratch_bytes,
           Epilogue* epilogue) {
    const bool is_whole = nest.in[2] == nullptr || p_.bias.data != nullptr;
    const Sizes sizes = p_.sizes();
    // An epilogue's calls would take longer than its work on a row or two.
    if (epilogue != nullptr && is_whole && p_.columns.stride().c == 1 && sizes.rows > 2) {
      epilogue->is_taken = true;
      epilogue_ = epilogue;
    }
    const Index work = sizes.batch * std::max<Index>(sizes.rows, 8) * sizes.columns * sizes.depth;
    const Index workers =
        std::clamp<Index>(std::min(work >> 18, scratch_bytes / row_bytes_), 1, executor.workers());
    const Index share = std::min(scratch_bytes / workers / row_bytes_, most_rows);
    // Each cut across the columns rounds the rows again, and each across the rows reads the matrix again.
    Index row_tasks = ceil_div(sizes.rows, share);
    if (sizes.rows >= 8 * Shape::most_rows * workers) row_tasks = round_up(row_tasks, workers);
    const Index rows = std::min(round_up(ceil_div(sizes.rows, row_tasks), Shape::most_rows), share);
    row_tasks = ceil_div(sizes.rows, rows);
    Index column_tasks = ceil_div(sizes.columns, 16 * stripe);
    for (Index tasks = 0;
         tasks = sizes.batch * row_tasks * column_tasks, (round_up(tasks, workers) - tasks) * 16 > tasks &&
                                                             column_tasks * Shape::columns < sizes.columns;)
      ++column_tasks;
    const Index columns = round_up(ceil_div(sizes.columns, column_tasks), 2 * Blocks::lines);
    column_tasks = ceil_div(sizes.columns, columns);
    const auto make = [&](Index number) {
      return reinterpret_cast<RoundedBlock*>(scratch + number * share * row_bytes_);
    };
    const auto way = blocks_.format == DType::int8 ? &BlockProduct::multiply<8> : &BlockProduct::multiply<4>;
    executor.for_each_with(
        workers, make, sizes.batch * row_tasks * column_tasks, [&](RoundedBlock* rounded, Index task) {
          (this->*way)(p_.batch.offset(task / row_tasks / column_tasks),
                       Span{0, sizes.rows}.from(task % row_tasks * rows, rows),
                       Span{0, sizes.columns}.from(task / row_tasks % column_tasks * columns, columns),
                       rounded);
        });
    return is_whole;
  }

 private:
  template <int Bits>
  void multiply(Steps at, Span rows, Span columns, RoundedBlock* rounded) const {
    using Tile = BlockTile<Arch, Bits>;
    // The next tile's place, unless that is so far that it would leave the cache again.
    const Index tile_bytes = Tile::columns / Blocks::lines * blocks_.panel_bytes(),
                ahead = tile_bytes <= 48 << 10 ? tile_bytes : 1024;
    Index a_rows[most_rows], c_rows[most_rows];
    p_.rows.list(&Steps::a, rows.first, rows.count, a_rows);
    p_.rows.list(&Steps::c, rows.first, rows.count, c_rows);
    const Span all{first_ / length, ceil_div(first_ + p_.depth.size(), length) - first_ / length};
    const Index each = ceil_div(all.count, ceil_div(all.count, most_blocks));
    for (Span along = all.from(all.first, each); along.count > 0; along = all.from(along.end(), each)) {
      for (Index i = 0, height = 0; i < rows.count; i += height) {
        height = Tile::height_for(rows.count - i);
        for (Index r = 0; r < height; ++r)
          round<Tile>(p_.a + (at.a + a_rows[i + r]), along, rounded + i * along.count + r, height);
      }
      const bool is_last = along.end() == all.end();
      for (Index j = columns.first, finished = j; j < columns.end();) {
        const Steps column = p_.columns.offset(j);
        const Index line = (blocks_.offset_of(p_.b.data) + at.b + column.b) / blocks_.pitch,
                    skipped = line % lanes;
        const Index run = p_.columns.stride().b == blocks_.pitch ? p_.columns.run(j, columns.end() - j) : 1;
        const Index width = std::min(run, Tile::columns - skipped), used = ceil_div(skipped + width, lanes);
        const std::byte* lines[Tile::vectors];
        for (Index v = 0; v < Tile::vectors; ++v)
          lines[v] = blocks_.headers(line - skipped + std::min(v, used - 1) * lanes, along.first);
        f32 bias[Tile::columns];
        const bool is_biased = is_last && p_.bias.data != nullptr;
        if (is_biased) (p_.bias + column.c).template read<Arch>(p_.columns.stride().c, width, bias);
        for (Index i = 0, height = 0; i < rows.count; i += height) {
          alignas(alignment) f32 sums[Tile::most_rows * Tile::columns];
          height = Tile::height_for(rows.count - i);
          Tile::multiply(rounded + i * along.count, height, lines, used, {along.first, along.count, ahead},
                         sums);
          for (Index r = 0; r < height; ++r) {
            store(p_.c + at.c + column.c + c_rows[i + r], sums + r * Tile::columns + skipped, width,
                  p_.accumulate || along.first > all.first, is_biased ? bias : nullptr);
          }
        }
        j += width;
        if (epilogue_ == nullptr || !is_last || (j < columns.end() && j - finished < stripe)) continue;
        for (Index count = 0; finished < j; finished += count) {
          count = p_.columns.run(finished, j - finished);
          epilogue_->finish(at.c + p_.columns.offset(finished).c, {c_rows, c_rows + rows.count}, count);
        }
      }
    }
  }

  /// The depth may begin and end inside a block, whose other elements are then zeros.
  template <class Tile>
  void round(Source<f32> row, Span along, RoundedBlock* to, Index pitch) const {
    const Index begin = along.first * length - first_, end = along.end() * length - first_;
    const Index from = std::max<Index>(begin, 0), until = std::min(end, p_.depth.size());
    alignas(alignment) f32 copy[most_blocks * length];
    const f32* values = copy;
    if (row.is_plain() && from == begin && until == end && p_.depth.is_dense(&Steps::a)) {
      values = row.values() + begin;
    } else {
      std::fill(copy, copy + (from - begin), 0.0F);
      std::fill(copy + (until - begin), copy + (end - begin), 0.0F);
      for (Index k = from, count = 0; k < until; k += count) {
        count = p_.depth.run(k, until - k);
        (row + p_.depth.offset(k).a).template read<Arch>(p_.depth.stride().a, count, copy + (k - begin));
      }
    }
    for (Index block = 0; block < along.count; ++block)
      Tile::round(values + block * length, to[block * pitch]);
  }

  void store(f32* to, const f32* sums, Index width, bool adds, const f32* bias) const {
    const Index step = p_.columns.stride().c;
    Index j = 0;
    for (; step == 1 && j + lanes <= width; j += lanes) {
      Vector sum = Vector::load_unaligned(sums + j);
      if (adds) sum += Vector::load_unaligned(to + j);
      if (bias != nullptr) sum += Vector::load_unaligned(bias + j);
      sum.store_unaligned(to + j);
    }
    for (; j < width; ++j) {
      const f32 sum = adds ? sums[j] + to[j * step] : sums[j];
      to[j * step] = bias == nullptr ? sum : sum + bias[j];
    }
  }

  Product<f32> p_;
  const Blocks& blocks_;
  const Epilogue* epilogue_ = nullptr;
  bool has_lines_ = true;  // each output reads the same part of a line
  Index first_ = 0;        // where that part begins
  Index row_bytes_ = 0;    // of scratch
};

}  // namespace tgraph::detail::cpu::gemm
