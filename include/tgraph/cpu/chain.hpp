// The part of a chain's kernel that is the same for all chains. It cuts the rows into blocks that stay in the
// first-level cache, and takes each through all the stages. The cuts change no bit of a result.
#pragma once

#include <tgraph/core/view.hpp>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/lower/chains.hpp>

namespace tgraph::detail::cpu {

class ChainCall {
 public:
  /// What becomes of an output.
  enum class Delivery : std::uint8_t { writes, adds, drops };

  /// A tensor of one stage. They are numbered through all the stages.
  struct Operand {
    DType stored = DType::f32;
    Index strides[max_rank] = {};  // along the chain's dimensions
    Delivery delivery = Delivery::writes;
  };

  explicit ChainCall(const Chain& chain) : chain_(chain) {
    for (const Stage& stage : chain.stages) {
      const int first = slots_.size();
      stage.for_each_tensor([&](Id /*value*/, bool is_written) {
        const bool is_steady = is_written ? stage.kind == Stage::Kind::reduction
                                          : (stage.code.steady >> (slots_.size() - first) & 1U) != 0;
        slots_.add({{}, stage.kind, is_written, is_steady});
      });
      passes_.add({.run = stage.run,
                   .code = &stage.code,
                   .kind = stage.kind,
                   .first = first,
                   .count = slots_.size() - first});
    }
    tensors_ = Table<Strip::Tensor>(slots_.size());
  }

  [[nodiscard]] Operand& operand(int number) { return slots_[number]; }
  [[nodiscard]] std::byte*& address(int number) { return tensors_[number].data; }

  /// Once the operands have their strides, for these sizes of the chain's dimensions.
  void arrange(const Extents& sizes) {
    sizes_ = sizes;
    outer_rank_ = sizes.size() - 1;
    columns_ = sizes.back();
    for (Slot& slot : slots_) slot.step = slot.is_steady ? 0 : columns_ == 1 ? 1 : slot.strides[outer_rank_];
    if (!chain_.reduces) absorb(columns_, &Slot::step);
    while (outer_rank_ > 0 && sizes[outer_rank_ - 1] == 1) --outer_rank_;
    rows_ = outer_rank_ == 0 ? 1 : sizes[--outer_rank_];
    for (Slot& slot : slots_) slot.pitch = rows_ == 1 ? 1 : slot.strides[outer_rank_];
    absorb(rows_, &Slot::pitch);
    planes_ = 1;
    for (int p = 0; p < outer_rank_; ++p) planes_ *= sizes[p];
    for (int k = 0; k < slots_.size(); ++k) {
      const Slot& slot = slots_[k];
      const bool across = slot.kind == Stage::Kind::statistics;
      tensors_[k] = {nullptr, across ? 0 : slot.pitch, !across ? slot.step : slot.is_steady ? 0 : slot.pitch};
    }
    settle();
  }

  /// After a change of an operand's delivery.
  void settle() {
    is_small_ = planes_ == 1 && rows_ * columns_ > 0 && rows_ * columns_ <= block_elements;
    for (Pass& pass : passes_) {
      pass.strip = strip_of(pass, rows_, columns_, &tensors_[pass.first]);
      pass.staged = 0;
      for (int k = pass.first; k < pass.first + pass.count; ++k) pass.staged += is_staged(k) ? 1 : 0;
      is_small_ = is_small_ && pass.staged == 0;
    }
  }

  void run(Executor& executor) const {
    if (!is_small_) return run_tasks(executor);
    for (const Pass& pass : passes_) pass.run(pass.strip);
  }

  [[nodiscard]] bool has_long_rows() const { return columns_ >= 32; }

  /// Of a chain of maps: `count` runs of `length` elements, `pitch` apart from `first` on, in row-major
  /// order.
  void run_part(Index first, Index count, Index pitch, Index length) const {
    const Move move{pitch / columns_, pitch % columns_};
    for (Index height = 0; count > 0; count -= height, first += height * pitch) {
      height = count;
      const Index row = first / columns_, column = first % columns_,
                  width = std::min(length, columns_ - column);
      if (move.rows > 0) height = std::min(height, (rows_ - 1 - row % rows_) / move.rows + 1);
      if (move.columns > 0) height = std::min(height, (columns_ - column - width) / move.columns + 1);
      run_block(row, height, column, width, move);
      if (width < length) run_part(first + width, height, pitch, length - width);
    }
  }

 private:
  static constexpr Index block_elements = 4096;
  static constexpr Index staging_bytes = 32 << 10;
  static constexpr int most_tensors = 2 * StageCode::most;

  struct Slot : Operand {
    Stage::Kind kind = Stage::Kind::maps;
    bool is_written = false;
    bool is_steady = false;  // the stage sees one element of it in each of its rows
    Index pitch = 0, step = 0;
  };

  /// From one row of a block to the next.
  struct Move {
    Index rows, columns;
  };

  struct Pass {
    StripFunction run = nullptr;
    const StageCode* code = nullptr;
    Stage::Kind kind = Stage::Kind::maps;
    int first = 0, count = 0;  // of its tensors
    int staged = 0;            // of them
    Strip strip = {};          // all of a small chain
  };

  /// Joins the next outer dimensions to a run of `size`, for as long as every tensor continues into them.
  void absorb(Index& size, Index Slot::* stride) {
    for (; outer_rank_ > 0; size *= sizes_[--outer_rank_]) {
      for (const Slot& slot : slots_) {
        if (sizes_[outer_rank_ - 1] != 1 && slot.strides[outer_rank_ - 1] != slot.*stride * size) return;
      }
    }
  }

  /// Whether the stage cannot take the tensor as it lies.
  [[nodiscard]] bool is_staged(int k) const {
    const Slot& slot = slots_[k];
    return is_narrow(slot.stored) || slot.delivery != Delivery::writes ||
           (slot.kind != Stage::Kind::reduction && !slot.is_steady && tensors_[k].step != 1);
  }

  static Strip strip_of(const Pass& pass, Index rows, Index columns, const Strip::Tensor* tensors) {
    return pass.kind == Stage::Kind::statistics ? Strip{1, rows, tensors, pass.code}
                                                : Strip{rows, columns, tensors, pass.code};
  }

  [[gnu::noinline]] void run_tasks(Executor& executor) const {
    const Index rows = planes_ * rows_;
    // A reduction over no elements still has a result.
    if (rows == 0 || (columns_ == 0 && !chain_.reduces)) return;
    const Index columns = std::max<Index>(columns_, 1);
    const Index size = strided::task_size(rows * columns, executor);
    const Index width =
        chain_.reduces ? columns : round_up(ceil_div(columns, ceil_div(columns, size)), alignment);
    const Index across = ceil_div(columns, width);
    const Index height = std::max<Index>(size / std::min(width, columns), 1);
    const Index block = passes_.size() == 1 ? height : std::max<Index>(block_elements / columns, 1);
    executor.for_each(across * ceil_div(rows, height), [&](Index task, int /*worker*/) {
      const Index column = task % across * width, first = task / across * height;
      for (Index row = first, end = std::min(first + height, rows); row < end;) {
        const Index count = std::min({block, end - row, rows_ - row % rows_});
        run_block(row, count, column, std::min(width, columns_ - column), {1, 0});
        row += count;
      }
    });
  }

  /// The block lies in one plane.
  void run_block(Index row, Index rows, Index column, Index columns, Move move) const {
    Index plane = row / rows_;
    row %= rows_;
    Index position[max_rank];
    for (int p = outer_rank_ - 1; p >= 0; plane /= sizes_[p--]) position[p] = plane % sizes_[p];
    for (const Pass& pass : passes_) {
      if (columns == 0 && pass.kind == Stage::Kind::maps) continue;
      Strip::Tensor tensors[most_tensors];
      for (int k = 0; k < pass.count; ++k) {
        const Slot& slot = slots_[pass.first + k];
        Index offset = row * slot.pitch + column * slot.step;
        for (int p = 0; p < outer_rank_; ++p) offset += position[p] * slot.strides[p];
        tensors[k] = tensors_[pass.first + k];
        tensors[k].pitch = move.rows * tensors[k].pitch + move.columns * tensors[k].step;
        if (tensors[k].data != nullptr) tensors[k].data += offset * size_of(slot.stored);
      }
      const Strip strip = strip_of(pass, rows, columns, tensors);
      pass.staged == 0 ? pass.run(strip) : run_staged(pass, strip);
    }
  }

  template <bool Add>
  static strided::MoveTile mover(DType to, DType from) {
    using Arch = xsimd::default_arch;
    if (to == DType::boolean) return strided::Mover<bool, Arch, Add>::tile;
    return to == DType::f64 ? strided::Mover<f64, Arch, Add>::tile : strided::converter<Arch, Add>(to, from);
  }

  /// Passes some tensors through buffers, a tile at a time. A reduction has only its result there.
  [[gnu::noinline]] void run_staged(const Pass& pass, const Strip& strip) const {
    alignas(alignment) std::byte buffers[staging_bytes];
    const Index bytes = staging_bytes / std::max(pass.staged, 4) / alignment * alignment;
    const Index room = bytes / size_of(chain_.stages[0].code.dtype);
    const bool reduces = pass.kind == Stage::Kind::reduction;
    const Index width = reduces ? std::max<Index>(strip.length, 1) : std::min(strip.length, room);
    const Index height = reduces ? room : room / width;
    for (Index row = 0; row < strip.rows; row += height) {
      for (Index column = 0; column == 0 || column < strip.length; column += width) {
        Strip::Tensor seen[most_tensors];
        const Strip tile{std::min(height, strip.rows - row), std::min(width, strip.length - column), seen,
                         pass.code};
        const auto for_each_staged = [&](const auto& visit) {
          for (int k = 0, buffer = 0; k < pass.count; ++k) {
            const Slot& slot = slots_[pass.first + k];
            Strip::Tensor home = strip.tensors[k];
            if (home.data != nullptr)
              home.data += (row * home.pitch + column * home.step) * size_of(slot.stored);
            seen[k] = home;
            if (!is_staged(pass.first + k)) continue;
            const Index length = slot.is_steady ? 1 : tile.length;
            seen[k] = {buffers + bytes * buffer++, home.pitch == 0 ? 0 : length, 1};
            visit(slot, home, seen[k], home.pitch == 0 ? 1 : tile.rows, length);
          }
        };
        for_each_staged([](const Slot& slot, Strip::Tensor from, Strip::Tensor to, Index rows, Index length) {
          if (slot.is_written) return;
          mover<false>(compute_type(slot.stored), slot.stored)(to.data, {to.pitch, 1}, from.data,
                                                               {from.pitch, from.step}, rows, length);
        });
        pass.run(tile);
        for_each_staged([](const Slot& slot, Strip::Tensor to, Strip::Tensor from, Index rows, Index length) {
          if (!slot.is_written || slot.delivery == Delivery::drops) return;
          (slot.delivery == Delivery::adds ? mover<true> : mover<false>)(slot.stored,
                                                                         compute_type(slot.stored))(
              to.data, {to.pitch, to.step}, from.data, {from.pitch, 1}, rows, length);
        });
      }
    }
  }

  const Chain& chain_;
  Table<Pass> passes_;  // by stage
  Table<Slot> slots_;
  Table<Strip::Tensor> tensors_;  // as their stages see them
  // The first `outer_rank_` dimensions number the planes, each of which has rows and columns.
  Extents sizes_;
  int outer_rank_ = 0;
  Index planes_ = 0, rows_ = 0, columns_ = 0;
  bool is_small_ = false;  // it is one block, with nothing staged
};

}  // namespace tgraph::detail::cpu
