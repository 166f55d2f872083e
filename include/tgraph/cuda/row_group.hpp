// A chain of maps and reductions as one kernel. A block takes a row, and passes it through each of them in
// turn while it is in cache. Softmax, layer norm, cross entropy and their gradients are such groups, with no
// kernel of their own to keep equal to their ops.
#pragma once

#include <numeric>
#include <optional>
#include <span>
#include <tgraph/cuda/elementwise.hpp>
#include <tgraph/cuda/reduce.hpp>
#include <tgraph/ops/math.hpp>

namespace tgraph::detail::cuda {

/// The ops that a group can hold. All their values are f32 or bool.
template <class... Ops>
struct OpList {
  template <class O>
  static constexpr int code = InlineVector<bool, sizeof...(Ops)>{std::same_as<O, Ops>...}.find(true);

  TGRAPH_HOST_DEVICE static f32 apply(int wanted, const f32 (&x)[max_streams]) {
    const auto read = [&](auto type, int k) { return static_cast<decltype(type)>(x[k]); };
    f32 result = 0;
    int at = 0;
    static_cast<void>(
        ((at++ == wanted &&
          (result = applied<Ops, f32, std::conditional_t<Ops::arity == 3, bool, f32>, f32>(read), true)) ||
         ...));
    return result;
  }
};

using GroupedOps = OpList<Identity, Add, Sub, Mul, Div, Neg, Exp, Select, Rsqrt, GeluTanh, GeluTanhSlope,
                          Less, Greater, Log, Tanh, Sigmoid, Erf, Sqrt, Relu, Maximum, Minimum>;

/// A map, or a reduction of in[0] or of its products with in[1].
struct RowCall {
  Nest nest;
  int code = 0;
  int inputs = 1;
  Reduction reduction = Reduction::none;
  std::byte* scratch = nullptr;
  Index scratch_bytes = 0;
};

struct RowMember {
  Walk<3> rows;
  cpu::strided::Axis inner;
  Tensors tensors;
  int code, inputs;
  Reduction reduction;

  [[nodiscard]] TGRAPH_HOST_DEVICE Offsets at(const Offsets& row, Index i) const {
    return {row.out + i * inner.stride.out,
            {row.in[0] + i * inner.stride.in[0], row.in[1] + i * inner.stride.in[1],
             row.in[2] + i * inner.stride.in[2]}};
  }

  [[nodiscard]] TGRAPH_HOST_DEVICE f32 value(const Offsets& at) const {
    f32 x[max_streams] = {};
    TGRAPH_UNROLL
    for (int k = 0; k < max_streams; ++k) {
      if (k < inputs)
        x[k] = tensors.stored[k] == DType::boolean ? (tensors.read<bool>(k, at) ? 1.0F : 0.0F)
                                                   : tensors.read<f32>(k, at);
    }
    return GroupedOps::apply(code, x);
  }

  TGRAPH_HOST_DEVICE void write(const Offsets& at, f32 result) const {
    tensors.stored[max_streams] == DType::boolean ? tensors.write(at, result != 0)
                                                  : tensors.write(at, result);
  }
};

struct RowGroup {
  static constexpr int threads = 256;
  static constexpr int most_members = 14;  // a kernel's arguments may take 4 KiB
  struct Shared {
    f32 values[threads];
  };

  Index rows = 0;
  int count = 0;
  RowMember members[most_members];

  [[nodiscard]] Index blocks() const { return rows; }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    for (int m = 0; m < count; ++m) {
      const RowMember& member = members[m];
      const Offsets row = member.rows.at(block.index);
      const bool reduces = member.reduction != Reduction::none;
      const Fold<f32> fold{member.reduction};
      block.each([&](int thread) {
        f32 total = fold.identity();
        for (Index i = thread; i < member.inner.size; i += threads) {
          const Offsets at = member.at(row, i);
          const f32 value = member.value(at);
          reduces ? static_cast<void>(total = fold(total, value)) : member.write(at, value);
        }
        shared.values[thread] = total;
      });
      if (!reduces) continue;
      fold.across(block, shared.values, threads);
      block.each([&](int thread) {
        if (thread == 0) member.write(row, shared.values[0]);
      });
    }
  }
};

/// Lays out the calls of a chain (lower/chains.hpp) for one launch.
class RowGrouping {
 public:
  /// Nothing if their sizes or strides do not suit one. The chain has `rank` dimensions.
  static std::optional<RowGroup> of(std::span<const RowCall> calls, int rank) {
    RowGroup group;
    group.rows = rows_of(calls, rank);
    Index longest = 0;
    for (const RowCall& call : calls) {
      const std::optional<RowMember> member = by_rows(call, group.rows);
      if (!member) return std::nullopt;
      group.members[group.count++] = *member;
      longest = std::max(longest, member->inner.size);
    }
    // A block needs a row that occupies its threads, and the device needs many blocks, unless the work is
    // tiny.
    const bool suits = group.rows * longest <= 1 << 14 || (longest >= 128 && group.rows >= 64);
    return suits && group.count >= 2 ? std::optional(group) : std::nullopt;
  }

 private:
  /// In the order of the loops, so that all members number their rows alike.
  static Axes axes_of(const Nest& nest, bool (*chosen)(const Loop&)) {
    return {nest, chosen, [](const Offsets& /*stride*/) { return 0; }};
  }

  /// Maps that all have the same dimensions may be cut anywhere.
  static Index rows_of(std::span<const RowCall> calls, int rank) {
    constexpr Index usual_row = 4096;
    Index rows = 0;
    for (const RowCall& call : calls) {
      const Axes kept = axes_of(call.nest, cpu::strided::is_kept);
      if (call.reduction != Reduction::none || call.nest.loops.size() < rank || kept.points() == 0)
        return kept.points();
      const Index length = kept[0].size;
      rows = std::max(rows, kept.points() / (length > 16 * usual_row ? std::gcd(length, usual_row) : length));
    }
    return rows;
  }

  static std::optional<RowMember> by_rows(const RowCall& call, Index rows) {
    const bool reduces = call.reduction != Reduction::none;
    const Axes outer = axes_of(call.nest, cpu::strided::is_kept);
    const Axes reduced = axes_of(call.nest, cpu::strided::is_reduced);
    if (rows == 0 || outer.points() == 0 || outer.points() % rows != 0) return std::nullopt;
    const Index length = outer.points() / rows;
    if (reduces ? length != 1 || reduced.count() != 1 : outer[0].size % length != 0) return std::nullopt;
    RowMember member{{},
                     reduces ? reduced[0] : cpu::strided::Axis{length, outer[0].stride},
                     Tensors(call.nest),
                     call.code,
                     call.inputs,
                     call.reduction};
    member.rows.points = rows;
    for (int i = 0; i < outer.count(); ++i) {
      const Index taken = i == 0 ? length : 1;
      if (outer[i].size == taken) continue;
      if (member.rows.rank == 3) return std::nullopt;
      member.rows.axes[member.rows.rank++] = {outer[i].size / taken, outer[i].stride * taken};
    }
    return member;
  }
};

}  // namespace tgraph::detail::cuda
