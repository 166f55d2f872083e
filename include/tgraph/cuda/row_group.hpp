// Neighbouring maps and reductions as one kernel. A block takes a row, and passes it through each of them in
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

/// Finds groups among calls, from their addresses and strides alone.
class RowGrouping {
 public:
  /// The longest group that `calls` begin with. It is not worth launching unless it has two members.
  static RowGroup longest(std::span<const RowCall> calls) {
    RowGroup best;
    for (const RowCall& proposer : calls.first(std::min<std::size_t>(calls.size(), 4))) {
      RowGroup group;
      group.rows = natural_rows(proposer);
      for (const RowCall& call : calls.first(std::min<std::size_t>(calls.size(), RowGroup::most_members))) {
        const std::optional<RowMember> member = by_rows(call, group.rows);
        const auto is_safe = [&](const RowMember& earlier) {
          return keeps_to_rows(earlier, *member) && keeps_to_rows(*member, earlier);
        };
        if (!member || !std::all_of(group.members, group.members + group.count, is_safe)) break;
        group.members[group.count++] = *member;
      }
      if (group.count > best.count && suits(group)) best = group;
    }
    return best;
  }

 private:
  static Index natural_rows(const RowCall& call) {
    if (call.reduction != Reduction::none) return ReducedAxes(call.nest).kept.points();
    const Walk<> walk = walk_of(call.nest);
    constexpr Index usual_row = 4096;
    if (walk.points == 0) return 0;
    return walk.points /
           (walk.axes[0].size > 16 * usual_row ? std::gcd(walk.axes[0].size, usual_row) : walk.axes[0].size);
  }

  /// A block needs a row that occupies its threads, and the device needs many blocks, unless the work is
  /// tiny.
  static bool suits(const RowGroup& group) {
    Index longest = 0;
    for (int m = 0; m < group.count; ++m) longest = std::max(longest, group.members[m].inner.size);
    return group.rows * longest <= 1 << 14 || (longest >= 128 && group.rows >= 64);
  }

  static std::optional<RowMember> by_rows(const RowCall& call, Index rows) {
    const bool reduces = call.reduction != Reduction::none;
    const ReducedAxes axes(call.nest);
    Axes outer = reduces ? axes.kept : Axes(call.nest, cpu::strided::any_loop, cpu::strided::by_output);
    if (rows == 0 || outer.points() == 0 || outer.points() % rows != 0) return std::nullopt;
    const Index length = outer.points() / rows;
    if (reduces ? length != 1 || axes.reduced.count() != 1 : outer[0].size % length != 0) return std::nullopt;
    RowMember member{{},
                     reduces ? axes.reduced[0] : cpu::strided::Axis{length, outer[0].stride},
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

  /// The bytes that a member touches of one tensor.
  struct Footprint {
    std::intptr_t start, low, high;
    Index element, step, length;
    InlineVector<std::pair<Index, Index>, 3> rows;  // sizes and strides, merged where they can be

    Footprint(const RowMember& member, int tensor) {
      const auto stride = [&](const Offsets& of) { return tensor == max_streams ? of.out : of.in[tensor]; };
      start = low = high = reinterpret_cast<std::intptr_t>(tensor == max_streams ? member.tensors.out
                                                                                 : member.tensors.in[tensor]);
      element = size_of(member.tensors.stored[tensor]);
      step = stride(member.inner.stride);
      length = step == 0 ? 1 : member.inner.size;
      const auto reach = [&](Index size, Index by) { (by < 0 ? low : high) += (size - 1) * by * element; };
      reach(length, step);
      for (int i = 0; i < member.rows.rank; ++i) {
        const std::pair axis(member.rows.axes[i].size, stride(member.rows.axes[i].stride));
        reach(axis.first, axis.second);
        const bool continues = !rows.empty() && axis.second == rows.back().first * rows.back().second;
        continues ? static_cast<void>(rows.back().first *= axis.first) : rows.push_back(axis);
      }
      high += element;
    }
  };

  /// Whether each row of `other` touches nothing that `writer` writes for another row.
  static bool keeps_to_rows(const RowMember& writer, const RowMember& other) {
    const Footprint written(writer, max_streams);
    for (int tensor = 0; tensor <= max_streams; ++tensor) {
      if (tensor >= other.inputs && tensor != max_streams) continue;
      const Footprint touched(other, tensor);
      if (touched.low >= written.high || written.low >= touched.high) continue;
      const bool inside =
          touched.length == 1 || (touched.step == written.step && touched.length <= written.length);
      if (touched.start != written.start || touched.element != written.element ||
          touched.rows != written.rows || !inside)
        return false;
    }
    return true;
  }
};

}  // namespace tgraph::detail::cuda
