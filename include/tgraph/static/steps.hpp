// What constant evaluation leaves of a static program: steps whose every number is a constant, or a sum of
// multiples of slots.
#pragma once

#include <tgraph/graph/ranges.hpp>
#include <tgraph/ops/product.hpp>
#include <tgraph/record/frozen.hpp>
#include <tgraph/static/nest.hpp>

namespace tgraph::detail::fixed {

/// It is 1 while a trainer adds to the gradients of earlier batches.
inline constexpr int adds_slot = 1;

struct Affine {
  struct Term {
    int slot = 0;
    Offset factor = 0;
  };

  Offset constant = 0;
  int count = 0;
  Term terms[max_factors] = {};

  constexpr void add(int slot, Index factor) {
    if (factor == 0) return;
    if (count == max_factors) fail("tgraph::bind_static: loops nest too deeply.");
    terms[count++] = {slot, static_cast<Offset>(factor)};
  }
};

template <Affine Sum, int First = 0>
[[gnu::always_inline]] inline Offset value_of([[maybe_unused]] Slots slots) {
  if constexpr (First == Sum.count) {
    return Offset{Sum.constant};
  } else {
    constexpr Affine::Term term = Sum.terms[First];
    return term.factor * slots[term.slot] + value_of<Sum, First + 1>(slots);
  }
}

enum class In : std::uint8_t { arena, input, parameter, gradient };

/// Where a tensor starts, in bytes. A parameter counts as dense.
struct Address {
  In memory = In::arena;
  int number = 0;
  DType dtype = DType::f32;
  Affine offset = {};
};

/// Index i of the operand goes to `stride * i + dilation * tap + shift` of the result, if that is at hand.
struct Folded {
  Axis operand, taps, result;
  Offset stride = 0, dilation = 0;
  Affine shift = {};
};

enum class Does : std::uint8_t { loop, copy, fill, loss_weight, kernel };

struct StaticStep {
  Does does = Does::loop;
  Id scope = top_scope;  // in each of whose passes it runs
  Id loop = none;        // the scope that it runs
  const OpInfo* op = nullptr;
  Adds adds = Adds::never;
  Affine earlier = {};  // above 0 if it is told to add
  bool is_gradient = false;
  int inputs = 0;
  Address in[max_streams] = {};
  Address out = {};
  Axes loops = {};
  Axes outer = {};  // of a look-up: those of the indices. Of a fold: those of its whole result

  // Of some ops:
  double value = 0;
  i64 integer = 0;    // a constant, a random stream, or the size of all that indices select along
  Affine first = {};  // the global index of the first element, or of the first row that indices may select
  Axis indexed = {};
  int folds = 0;
  Folded folded[max_slides] = {};
};

/// The input that a step can read even if it is a quantized parameter, or `none`.
constexpr int block_operand(const StaticStep& step) {
  const bool multiplies =
      step.does == Does::kernel && step.op->key == op_info<Contract>.key && !step.op->has_own_kernels;
  const bool looks_up = step.does == Does::kernel && step.op->work == Work::lookup && !step.op->sparse;
  for (int k = 0; k < (multiplies ? 2 : looks_up || step.does == Does::copy ? 1 : 0); ++k) {
    if (step.in[k].memory == In::parameter && step.in[k].dtype == DType::f32) return k;
  }
  return none;
}

/// The part of a dimension that is at hand.
struct Extent {
  Count size;
  int offset_slot = 0;

  [[nodiscard, gnu::always_inline]] constexpr Range operator()(Slots slots) const {
    return {size(slots), offset_slot == 0 ? 0 : slots[offset_slot]};
  }
};

/// A dimension that is cut anew in each pass of a loop.
struct Recut {
  Id loop = none;
  Extent own, parent, served;
  Index unit = 1, served_unit = 0;  // 0 unless it is a halo
  Reach reach;
  Index chunk = 0;
  int pass_slot = 0;  // of the loop whose piece it is

  /// Sets the slots of its `own` extent.
  [[gnu::always_inline]] constexpr void operator()(Offset* slots) const {
    const Range piece = served_unit == 0 ? piece_of(parent(slots), unit, chunk, slots[pass_slot])
                                         : halo_of(parent(slots), unit, reach, served(slots), served_unit);
    slots[own.offset_slot] = static_cast<Offset>(piece.offset);
    if (own.size.slot != 0) slots[own.size.slot] = static_cast<Offset>(piece.size);
  }
};

struct StaticLoop {
  int pass_slot = 0;
  Count size;
  Index each = 1;  // of those indices in one pass

  /// At least 1: a loop over an empty piece still has to write its sums.
  [[nodiscard, gnu::always_inline]] constexpr Offset passes(Slots slots) const {
    return static_cast<Offset>(std::max<Index>(1, ceil_div(size(slots), each)));
  }
};

/// The product of the sizes from `position` on.
constexpr Offset count_of(const Extents& sizes, int position = 0) {
  Index product = 1;
  for (; position < sizes.size(); ++position) product *= sizes[position];
  return static_cast<Offset>(product);
}

/// A dense tensor that outlasts a run.
struct Kept {
  DType dtype = DType::f32;
  Extents sizes = {};
  int layers = 0;       // how many of those are of Stacked members
  Offset offset = 0;    // in bytes, of state among the others, and of a gradient likewise
  int assigned = none;  // the result that is its next value
  bool is_trained = false;

  [[nodiscard]] constexpr Offset count(int position = 0) const { return count_of(sizes, position); }
};

struct StaticResult {
  Address address;
  Extents sizes;

  [[nodiscard]] constexpr Offset count() const { return count_of(sizes); }
};

struct Totals {
  int slots = adds_slot + 1;
  int label_count = none;
  Index arena_bytes = 0, state_bytes = 0, gradient_bytes = 0;
};

/// `List` is Table, or one of a fixed size.
template <template <class> class List>
struct StaticCode : Totals {
  List<StaticStep> steps;
  List<StaticLoop> loops;  // by scope
  List<Recut> recuts;
  List<Kept> inputs, parameters;
  List<StaticResult> results;
};

/// What `Maker::make()` returns, as a constant. That runs again only for code that outgrows the room.
template <class Maker, int Room = 512>
struct FrozenCode {
  template <class T>
  using List = FrozenTable<T, Room>;

  static constexpr StaticCode<List> made = [] {
    const StaticCode<Table> source = Maker::make();
    StaticCode<List> frozen{};
    static_cast<Totals&>(frozen) = source;
    frozen.steps.assign(source.steps);
    frozen.loops.assign(source.loops);
    frozen.recuts.assign(source.recuts);
    frozen.inputs.assign(source.inputs);
    frozen.parameters.assign(source.parameters);
    frozen.results.assign(source.results);
    return frozen;
  }();
  static constexpr int room = std::max({Room, made.steps.size(), made.loops.size(), made.recuts.size(),
                                        made.inputs.size(), made.parameters.size(), made.results.size()});
  static constexpr const auto& code = FrozenCode<Maker, room>::made;
};

}  // namespace tgraph::detail::fixed
