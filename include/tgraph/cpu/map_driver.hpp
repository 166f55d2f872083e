// The part of an elementwise kernel that knows no op and no type: it cuts a nest into tasks and tiles, and
// brings each tile into the one form that an op's row function reads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/convert.hpp>

namespace tgraph::detail::cpu::strided {

/// At least one row of adjacent elements, no shorter than the kernel's `lanes`. Pitches are in elements.
struct Rows {
  struct Input {
    const void* data;
    Index pitch;
    // Applied to the column: all ones, or 0 where a row is one value, given `lanes` times.
    Index mask;
  };

  Index count;
  Index length;
  void* out;
  Index out_pitch;
  Input in[max_streams];
};

struct MapKernel {
  struct Operand {
    Index bytes;
    MoveTile copy;
    bool converts = false;  // it is stored in 16 bits, so every tile passes through a buffer
  };

  void (*rows)(const Rows&);  // null for a plain copy
  Index lanes;                // a power of two, up to `alignment`
  int inputs;
  MoveTile add;  // for the output's type
  Operand out;
  Operand in[max_streams];
};

/// The kernel for the types in which the nest's tensors are stored.
template <class Arch>
MapKernel for_storage(MapKernel kernel, const Nest& nest) {
  for (int k = 0; k < max_streams; ++k) {
    if (is_narrow(nest.stored[k])) kernel.in[k] = {2, converter<Arch>(DType::f32, nest.stored[k]), true};
  }
  const DType to = nest.stored[max_operands];
  const DType from = kernel.rows == nullptr ? nest.stored[0] : DType::f32;
  if (is_narrow(to) || is_narrow(from)) {
    kernel.out = {size_of(to), converter<Arch>(to, from), true};
    kernel.add = converter<Arch, true>(to, from);
  }
  return kernel;
}

class MapDriver {
 public:
  [[gnu::noinline]] static void run(const MapKernel& kernel, const Nest& nest, Executor& executor) {
    Axes axes(nest, any_loop, by_output);
    const Index elements = axes.points();
    if (elements == 0) return;
    const MapDriver driver(kernel, nest, axes);
    const Index columns = driver.columns_.size;
    const Index size = task_size(elements, executor);
    if (size >= elements) return driver.block(0, axes.points(), 0, columns);

    const Index least_rows = driver.transposes_ ? std::min(square_rows, axes[0].size) : 1;
    const Index strips = ceil_div(columns, size / least_rows);
    const Index width = std::min(columns, round_up(ceil_div(columns, strips), alignment));
    const Index height = round_up(std::max<Index>(size / width, 1), least_rows);
    const Index across = ceil_div(columns, width);
    executor.for_each(across * ceil_div(axes.points(), height), [&](Index task, int) {
      const Index row = task / across * height;
      const Index column = task % across * width;
      driver.block(row, std::min(row + height, axes.points()), column, std::min(column + width, columns));
    });
  }

 private:
  static constexpr Index buffer_bytes = 8192;
  static constexpr Index square_rows = 32;

  /// Takes the columns out of `axes`, and leaves the rows of a tile as its axis 0.
  MapDriver(const MapKernel& kernel, const Nest& nest, Axes& axes)
      : kernel_(kernel), nest_(nest), rows_(axes), columns_(axes.take(0)) {
    bool staged = nest.accumulate || columns_.stride.out != 1 || kernel.out.converts;
    Index widest = kernel.out.bytes;
    for (int k = 0; k < kernel.inputs; ++k) {
      widest = std::max(widest, kernel.in[k].bytes);
      const Index step = columns_.stride.in[k];
      repeats_ = repeats_ || step == 0;
      staged = staged || kernel.in[k].converts;
      in_place_ = in_place_ || nest.in[k] == nest.out;
      if (step == 0 || step == 1) continue;
      staged = true;
      for (int i = 0; i < axes.count() && !transposes_; ++i) {
        transposes_ = axes[i].stride.in[k] == 1;
        if (transposes_) axes.make_innermost(i);
      }
    }
    room_ = widest == 8 ? buffer_bytes / 8 : buffer_bytes / 4;
    staged_ = kernel.rows != nullptr ? staged || rereads(columns_.size) : transposes_;
  }

  /// Whether a row's last vector, which overlaps the one before, would read results instead of inputs.
  [[nodiscard]] bool rereads(Index length) const { return in_place_ && (length & (kernel_.lanes - 1)) != 0; }

  void block(Index first_row, Index end_row, Index first_column, Index end_column) const {
    rows_.for_each_run(first_row, end_row, [&](const Offsets& at, Index rows) {
      tiles(at + columns_.stride * first_column, rows, end_column - first_column);
    });
  }

  /// Cuts a rectangle into tiles that fit the buffers.
  void tiles(const Offsets& at, Index rows, Index columns) const {
    if (rows * std::max(columns, kernel_.lanes) <= room_) return tile(at, rows, columns);
    Index width = columns;
    Index height = rows;
    if (staged_ || columns < kernel_.lanes) {
      width = std::min(columns, transposes_ ? room_ / std::min(rows, square_rows) : room_);
      if (width < columns) width -= width % square_rows;
      height = room_ / std::max(width, kernel_.lanes);
      if (height > square_rows) height -= height % square_rows;
    } else if (repeats_) {
      height = room_ / kernel_.lanes;
    }
    for (Index row = 0; row < rows; row += height) {
      for (Index column = 0; column < columns; column += width) {
        tile(at + rows_[0].stride * row + columns_.stride * column, std::min(height, rows - row),
             std::min(width, columns - column));
      }
    }
  }

  void tile(const Offsets& at, Index rows, Index columns) const {
    const Offsets& pitch = rows_[0].stride;
    const Offsets& step = columns_.stride;
    const Index lanes = kernel_.lanes;
    void* const out = static_cast<std::byte*>(nest_.out) + at.out * kernel_.out.bytes;
    const MoveTile deliver = nest_.accumulate ? kernel_.add : kernel_.out.copy;
    if (kernel_.rows == nullptr) {
      return deliver(out, {pitch.out, step.out}, input(0, at), {pitch.in[0], step.in[0]}, rows, columns);
    }

    // Rows shorter than a vector are laid end to end, as one.
    const bool joined = columns < lanes;
    const Index count = rows * columns;
    const auto usable = [&](Layout layout) {
      return layout.step == 1 && (!joined || (layout.pitch == columns && count >= lanes));
    };
    alignas(alignment) std::byte buffers[max_streams + 1][buffer_bytes];
    Rows job;
    job.count = joined ? 1 : rows;
    job.length = joined ? std::max(count, lanes) : columns;
    for (int k = 0; k < kernel_.inputs; ++k) {
      const auto [bytes, copy, converts] = kernel_.in[k];
      const Layout layout{pitch.in[k], step.in[k]};
      const void* const in = input(k, at);
      std::byte* const buffer = buffers[k];
      if (usable(layout) && !converts) {
        job.in[k] = {in, layout.pitch, -1};
      } else if (layout.step == 0 && (layout.pitch == 0 || !joined)) {
        copy(buffer, {lanes, 1}, in, layout, layout.pitch == 0 ? 1 : rows, lanes);
        job.in[k] = {buffer, layout.pitch == 0 ? 0 : lanes, 0};
      } else {
        // Spare lanes repeat an element, so that they cannot divide by zero or raise a flag of their own.
        if (count < lanes) copy(buffer, {0, 1}, in, {0, 0}, 1, lanes);
        copy(buffer, {columns, 1}, in, layout, rows, columns);
        job.in[k] = {buffer, columns, -1};
      }
    }
    const bool direct =
        !nest_.accumulate && !kernel_.out.converts && usable({pitch.out, step.out}) && !rereads(job.length);
    job.out = direct ? out : buffers[max_streams];
    job.out_pitch = direct ? pitch.out : columns;
    kernel_.rows(job);
    if (!direct) deliver(out, {pitch.out, step.out}, job.out, {columns, 1}, rows, columns);
  }

  [[nodiscard]] const void* input(int k, const Offsets& at) const {
    return static_cast<const std::byte*>(nest_.in[k]) + at.in[k] * kernel_.in[k].bytes;
  }

  const MapKernel& kernel_;
  const Nest& nest_;
  const Axes& rows_;
  Axis columns_;
  Index room_;   // elements in a buffer
  bool staged_;  // whole tiles pass through the buffers
  bool in_place_ = false;
  bool repeats_ = false;     // an input is constant along a row
  bool transposes_ = false;  // an input is contiguous down the rows
};

}  // namespace tgraph::detail::cpu::strided
