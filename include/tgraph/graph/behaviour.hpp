// What an op does, in the terms that passes ask about. A pass knows its own ops by their types, and all
// others only by this and by their rules.
#pragma once

#include <cstdint>

namespace tgraph::detail {

/// Where a node's value is.
enum class Lies : std::uint8_t { apart, in_operand, with_caller, in_weights, in_gradients, nowhere };

/// What puts it there.
enum class MadeBy : std::uint8_t {
  nothing,
  kernel,
  call,     // the kernel of its operand, which writes several values
  copy,     // of its operands, through its rule and into its window
  ranks,    // a collective or an exchange
  trainer,  // the optimizer's side of a step
  bind,     // which puts something else in its place
};

/// How it stands to a loop.
enum class Edge : std::uint8_t {
  none,
  enters,   // it is this pass's window on an outer value
  carries,  // it is its operand in the first pass, and then what the pass before has stored in it
  leaves,   // it stands after the loop of its operand
};

/// The memory that it has to write over, although other nodes read it.
enum class Effect : std::uint8_t { none, on_operand, on_weights };

/// What the planner may do with it. Each allows what those before it do.
enum class Freedom : std::uint8_t {
  stays,
  chunks,   // move it into a loop. All ranks make the same passes, so they may communicate there
  repeats,  // make it twice
};

struct Behaviour {
  Lies lies = Lies::apart;
  MadeBy made_by = MadeBy::nothing;
  Edge edge = Edge::none;
  Effect effect = Effect::none;
  Freedom freedom = Freedom::stays;
  bool accumulates = false;  // it can be written into any strided memory, or added to that
  bool hosts = false;        // its operands may be made in its memory
  bool sums = false;         // it is the sum of its operands, or of a loop's passes
};

inline constexpr Behaviour computing{
    .made_by = MadeBy::kernel, .freedom = Freedom::repeats, .accumulates = true};
/// For a kernel that counts on a result that nothing else shares.
inline constexpr Behaviour overwriting{.made_by = MadeBy::kernel, .freedom = Freedom::repeats};
inline constexpr Behaviour viewing{.lies = Lies::in_operand, .freedom = Freedom::repeats};
/// For a view that states a placement, until propagation erases it.
inline constexpr Behaviour annotating{
    .lies = Lies::in_operand, .made_by = MadeBy::bind, .freedom = Freedom::chunks};

}  // namespace tgraph::detail
