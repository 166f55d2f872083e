// One worker's part of a matrix product. It takes a block of a, packed or as it lies, then passes b by it in
// narrow blocks, each packed just before its use or during it. Workers share nothing and never wait for one
// another.
#pragma once

#include <cstddef>
#include <tgraph/core/epilogue.hpp>
#include <tgraph/cpu/gemm_blocking.hpp>
#include <tgraph/cpu/gemm_pack.hpp>
#include <tgraph/cpu/gemm_pairs.hpp>
#include <tgraph/cpu/gemm_prefetch.hpp>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/gemm_skinny.hpp>
#include <tgraph/cpu/gemm_tile.hpp>

namespace tgraph::detail::cpu::gemm {

template <class T, class Arch>
class Worker {
  using Tile = gemm::Tile<T, Arch>;

 public:
  /// `scratch` holds `blocking.block.bytes()`.
  Worker(const Product<T>& product, const Blocking<T, Arch>& blocking, std::byte* scratch,
         const Epilogue* epilogue)
      : product_(product),
        blocking_(blocking),
        epilogue_(epilogue),
        a_panels_(reinterpret_cast<T*>(scratch)),
        b_panels_(reinterpret_cast<T*>(scratch + blocking.block.a_bytes())),
        a_rows_(reinterpret_cast<Index*>(scratch + blocking.block.a_bytes() + blocking.block.b_bytes())),
        c_rows_(a_rows_ + blocking.block.rows),
        packed_rows_(c_rows_ + blocking.block.rows),
        b_columns_(packed_rows_ + blocking.block.rows),
        c_columns_(b_columns_ + blocking.block.columns),
        is_large_(!is_quantized(product.b.stored) &&
                  product.columns.size() * product.depth.size() * product.b.bytes() >
                      Blocking<T, Arch>::b_block_bytes) {}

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
    const bool is_skinny = Skinny<T, Arch>::suits(product_);
    for (Index entry = batch.first; entry < batch.end(); ++entry) {
      const Steps at = product_.batch.offset(entry);
      if (is_skinny) {
        Skinny<T, Arch>::multiply(product_, at, {a_rows_, c_rows_, rows.count}, columns);
      } else {
        const auto way =
            blocking_.block.has_pairs ? &Worker::multiply<has_pairs<T, Arch>> : &Worker::multiply<false>;
        (this->*way)(product_.a + at.a, product_.b + at.b, product_.c + at.c, rows.count, columns);
      }
    }
  }

 private:
  template <bool Pairs>
  void multiply(Source<T> a, Source<T> b, T* c, Index rows, Span columns) {
    const auto& block = blocking_.block;
    const Span depth{0, product_.depth.size()};
    Index finished = columns.first;
    for (Index k = 0; k < depth.end(); k += block.depth) {
      const Span along = depth.from(k, block.depth);
      const Left<T> left = left_block<Pairs>(a, rows, along, columns.count);
      for (Index j = columns.first; j < columns.end(); j += block.columns) {
        const Span across = columns.from(j, block.columns);
        product_.columns.list(&Steps::b, j, across.count, b_columns_);
        product_.columns.list(&Steps::c, j, across.count, c_columns_);
        const Right<T> right = right_block<Pairs>(b, across.count, along);

        // The next block of b lies beside this one, or starts the next depth block.
        const bool wraps = across.end() == columns.end();
        const Span next_across = columns.from(wraps ? columns.first : across.end(), block.columns);
        const Span next_along = wraps ? depth.from(along.end(), block.depth) : along;
        const Index tiles = ceil_div(rows, Tile::rows) * ceil_div(across.count, Tile::columns);
        Prefetcher next;
        if (next_along.count > 0 && is_large_)
          next = {b, &Steps::b, product_.columns, next_across, product_.depth, next_along, tiles};
        T wide[Blocking<T, Arch>::max_columns];
        gemm::Tile<T, Arch, Pairs>::multiply(
            left, right,
            {c, c_rows_, c_columns_, rows, across.count, product_.accumulate || k > 0,
             along.end() == depth.end() ? bias_for(across, wide) : nullptr},
            next);
        // Narrower stripes would take the epilogue's other tensors a cache line or two at a time.
        constexpr Index stripe = 256;
        if (epilogue_ != nullptr && along.end() == depth.end() &&
            (wraps || across.end() - finished >= stripe))
          finish(c, rows, std::exchange(finished, across.end()), across.end());
      }
    }
  }

  /// One that is stored in 16 bits has adjacent columns, and those of the block go to `wide`.
  const T* bias_for(Span columns, T* wide) const {
    const Source<T> bias = product_.bias;
    if (bias.data == nullptr || bias.is_plain()) return bias.values();
    (bias + columns.first).template read<Arch>(1, columns.count, wide);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const T*>(reinterpret_cast<std::intptr_t>(wide) -
                                      columns.first * Index{sizeof(T)});
  }

  void finish(const T* c, Index rows, Index column, Index end) const {
    for (Index width = 0; column < end; column += width) {
      width = product_.columns.run(column, end - column);
      epilogue_->finish(c - product_.c + product_.columns.offset(column).c, {c_rows_, c_rows_ + rows}, width);
    }
  }

  /// Packing does not pay if few columns read the block, or if it is compact enough to stay in cache as it
  /// lies.
  [[nodiscard]] bool suits_unpacked(Source<T> a, Index rows, Span along, Index columns) const {
    const Index step = std::abs(product_.depth.stride().a);
    const Index bytes = ((rows - 1) * std::abs(product_.rows.stride().a) + along.count * step) * a.bytes();
    return a.is_plain() && product_.depth.run(along.first, along.count) >= std::min<Index>(along.count, 16) &&
           (step == 1 ? columns <= 256 || bytes <= 256 << 10 : bytes <= 64 << 10);
  }

  template <bool Pairs>
  [[nodiscard]] Left<T> left_block(Source<T> a, Index rows, Span along, Index columns) const {
    const Group& depth = product_.depth;
    if constexpr (Pairs) {
      PairPacker<Arch>(a, a_rows_, rows, depth, &Steps::a, along).to_rows(a_panels_, blocking_.block.line());
      for (Index i = 0; i < rows; ++i) packed_rows_[i] = i * blocking_.block.line();
      return {a_panels_, packed_rows_, 1, ceil_div(along.count, 2), 0, false};
    }
    if (const auto jump = depth.jump(along.first, along.count);
        jump && suits_unpacked(a, rows, along, columns)) {
      return {a.values() + depth.offset(along.first).a, a_rows_, depth.stride().a,
              depth.run(along.first, along.count),      jump->a, false};
    }
    Packer<T, Arch, Tile::rows>::pack(a, a_rows_, rows, product_.depth, &Steps::a, along, a_panels_);
    const Index pitch = panel_pitch(Tile::rows, along.count, sizeof(T));
    for (Index i = 0; i < rows; ++i) packed_rows_[i] = i / Tile::rows * pitch + i % Tile::rows;
    return {a_panels_, packed_rows_, Tile::rows, along.count, 0, true};
  }

  /// Whole panels of adjacent columns are left for the tiles to pack.
  template <bool Pairs>
  [[nodiscard]] Right<T> right_block(Source<T> b, Index columns, Span along) const {
    const Group& depth = product_.depth;
    if constexpr (Pairs) {
      const Index pitch = panel_pitch(Tile::columns, blocking_.block.line(), sizeof(T));
      PairPacker<Arch>(b, b_columns_, columns, depth, &Steps::b, along)
          .template to_panels<Tile::columns>(b_panels_, pitch);
      return {b_panels_, pitch, ceil_div(along.count, 2), nullptr, 0};
    }
    Right<T> right{b_panels_, panel_pitch(Tile::columns, along.count, sizeof(T)), along.count, nullptr,
                   depth.stride().b};
    if (b.is_plain() && columns % Tile::columns == 0 && adjacent(b_columns_, columns) &&
        depth.run(along.first, along.count) == along.count) {
      right.source = b.values() + b_columns_[0] + depth.offset(along.first).b;
    } else {
      Packer<T, Arch, Tile::columns>::pack(b, b_columns_, columns, depth, &Steps::b, along, b_panels_);
    }
    return right;
  }

  const Product<T>& product_;
  const Blocking<T, Arch>& blocking_;
  const Epilogue* epilogue_;
  T* a_panels_;
  T* b_panels_;
  // The offset of each row and column of the present blocks.
  Index* a_rows_;
  Index* c_rows_;
  Index* packed_rows_;
  Index* b_columns_;
  Index* c_columns_;
  bool is_large_;  // whether b is worth fetching ahead
};

}  // namespace tgraph::detail::cpu::gemm
