// The kernel of a fold, which is fills and copies.
#pragma once

#include <tgraph/core/fold.hpp>
#include <tgraph/cpu/map.hpp>

namespace tgraph::detail::cpu {

/// `around` goes where no element does.
template <class T, class Arch = xsimd::default_arch>
void fold_windows(const Nest& nest, const FoldedLoops& loops, double around, Executor& executor) {
  const auto run = [&](const Nest& part, Executor& on) {
    Folding(part, loops, around)
        .run([&](const Nest& filled, double value) { fill<T, Arch>(filled, static_cast<T>(value), on); },
             [&](const Nest& copied) { copy<T, Arch>(copied, on); });
  };
  // Each tap is a pass over the result, so a worker takes a part of that through them all while it is in
  // cache.
  const Loop& outer = *std::ranges::max_element(nest.loops, {}, &Loop::out);
  const auto is_outer = [&](const FoldedLoop& at) { return &nest.loops[at.loop] == &outer; };
  const Index each = ceil_div(strided::small_work, std::max<Index>(outer.out, 1));
  const Index tasks = ceil_div(outer.range.size, each);
  if (loops[0].tap < 0 || std::ranges::any_of(loops, is_outer) || tasks < 2 * executor.workers())
    return run(nest, executor);
  executor.for_each(tasks, [&](Index task, int) {
    Nest part = nest;
    part.loops.begin()[&outer - nest.loops.begin()].range.size =
        std::min(each, outer.range.size - task * each);
    part.in[0] = static_cast<const std::byte*>(nest.in[0]) +
                 task * each * outer.in[0] * (is_narrow(nest.stored[0]) ? 2 : Index{sizeof(T)});
    part.out = static_cast<T*>(nest.out) + task * each * outer.out;
    TeamExecutor alone(1);
    run(part, alone);
  });
}

}  // namespace tgraph::detail::cpu
