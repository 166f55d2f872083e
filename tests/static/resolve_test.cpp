// The static steps of many random graphs, resolved at run time and then interpreted with the ordinary
// kernels.
#include <catch2/catch_test_macros.hpp>
#include <tgraph/cpu/kernels.hpp>

#include "support/random_graph.hpp"

using namespace tg::detail;
using fixed::StaticStep;
using tg::DType, tg::Index;

namespace {

class Interpretation {
 public:
  explicit Interpretation(const fixed::StaticCode<Table>& code)
      : code_(code), arena_(static_cast<std::size_t>(code.arena_bytes), std::byte{0xFF}), slots_(code.slots) {
    for (int i = 0; i < code.inputs.size(); ++i)
      inputs_.push_back(support::input_values(i, code.inputs[i].count()));
    run(top_scope);
  }

  [[nodiscard]] support::Outputs results(int count) {
    support::Outputs outputs;
    for (int i = 0; i < count; ++i) {
      const auto* first = static_cast<const double*>(tensor(code_.results[i].address));
      outputs.emplace_back(first, first + code_.results[i].count());
    }
    return outputs;
  }

 private:
  [[nodiscard]] Index value_of(const fixed::Affine& sum) const {
    Index value = sum.constant;
    for (int i = 0; i < sum.count; ++i) value += sum.terms[i].factor * slots_[sum.terms[i].slot];
    return value;
  }

  void* tensor(const fixed::Address& at) {
    auto* const base =
        at.memory == fixed::In::arena
            ? arena_.data()
            : reinterpret_cast<std::byte*>(inputs_[static_cast<std::size_t>(at.number)].data());
    return base + value_of(at.offset);
  }

  void run(Id scope) {
    for (const StaticStep& step : code_.steps) {
      if (step.scope != scope) continue;
      if (step.does != fixed::Does::loop) {
        compute(step);
        continue;
      }
      const fixed::StaticLoop& loop = code_.loops[step.loop];
      for (fixed::Offset pass = 0, passes = loop.passes(slots_.begin()); pass < passes; ++pass) {
        slots_[loop.pass_slot] = pass;
        for (const fixed::Recut& cut : code_.recuts) {
          if (cut.loop == step.loop) cut(slots_.begin());
        }
        run(step.loop);
      }
    }
  }

  void compute(const StaticStep& step) {
    Call call{.nest = {},
              .value = step.value,
              .integer = step.integer,
              .key = random_bits(random_bits(0, 2), static_cast<std::uint64_t>(step.integer)),
              .executor = &executor_};
    Nest& nest = call.nest;
    const auto add = [&](const fixed::Axis& axis) {
      REQUIRE(axis.size(slots_.begin()) <= axis.size.most);
      nest.loops.push_back(
          {{axis.size(slots_.begin())}, {axis.step.in[0], axis.step.in[1], axis.step.in[2]}, axis.step.out});
      return nest.loops.size() - 1;
    };
    for (int i = 0; i < step.loops.count; ++i) add(step.loops[i]);
    for (int k = 0; k < step.inputs; ++k) nest.in[k] = tensor(step.in[k]), nest.stored[k] = step.in[k].dtype;
    nest.out = tensor(step.out);
    nest.stored[max_operands] = step.out.dtype;
    nest.accumulate = step.adds == fixed::Adds::always || value_of(step.earlier) > 0;
    if (step.does == fixed::Does::fill && nest.accumulate) return;

    const OpInfo* const op = step.does == fixed::Does::copy   ? &op_info<Merge>
                             : step.does == fixed::Does::fill ? &op_info<Constant>
                                                              : step.op;
    if (op->name == "iota" || op->name == "uniform") return generate(step, nest);
    if (step.indexed.size.most > 0) {
      for (int i = 0; i < step.outer.count; ++i) add(step.outer[i]);
      Range& rows = nest.loops[call.indexed = add(step.indexed)].range;
      rows = {rows.size, value_of(step.first), step.integer};
    }
    for (const fixed::Folded& along : std::span(step.folded).first(static_cast<std::size_t>(step.folds))) {
      call.folded.push_back({add(along.result), along.taps.size.most > 1 ? add(along.taps) : none,
                             along.operand.size(slots_.begin()), along.stride, along.dilation,
                             value_of(along.shift)});
    }
    const Candidates kernels(cpu::all_kernels(), op->name,
                             {op->key, step.out.dtype, step.inputs > 0 ? step.in[0].dtype : step.out.dtype},
                             tg::Device::cpu);
    const Memory scratch(call.scratch_bytes = kernels.scratch_bytes(call, 1), "scratch");
    call.scratch = scratch.data();
    kernels.choose(call).run(call);
  }

  void generate(const StaticStep& step, const Nest& nest) const {
    cpu::strided::for_each_point(nest, cpu::strided::any_loop, {}, [&](const cpu::strided::Offsets& at) {
      const Index index = value_of(step.first) + at.in[1];
      const double value =
          step.inputs == 0
              ? static_cast<double>(index)
              : double{random_unit(cpu::strided::key_of(nest), static_cast<std::uint64_t>(index))};
      with_element(step.out.dtype, [&]<class T>(T /*type*/) {
        cpu::strided::put(static_cast<T*>(nest.out)[at.out], static_cast<T>(value), nest.accumulate);
      });
    });
  }

  const fixed::StaticCode<Table>& code_;
  std::vector<std::byte> arena_;
  support::Outputs inputs_;
  Table<fixed::Offset> slots_;
  TeamExecutor executor_{1};
};

}  // namespace

TEST_CASE("the static steps of random graphs give the values of bind, whatever the budget", "[static]") {
  int chunked = 0, with_halos = 0, uneven = 0;
  for (unsigned seed = 0; seed < 240 / support::thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = support::random_graph(seed, {.gradients = seed % 2 == 0,
                                                     .windows = seed % 3 == 0 ? 10 : 45,
                                                     .dropout = true,
                                                     .regions = seed % 5 == 0 && seed % 7 != 0,
                                                     .axes = seed % 7 == 0 ? 2 : 0,
                                                     .calls = 5,
                                                     .writes_calls_out = true,
                                                     .everyday = seed % 4 == 2 ? 30 : 0});
    if (std::ranges::any_of(graph.regions, [](auto region) { return region.obstacle != tg::Obstacle::none; }))
      continue;
    const support::Outputs expected = support::run(graph);
    GlobalSizes sizes = fixed::static_sizes(graph);
    sizes.set(graph, support::random_graph_sizes());
    sizes.solve(graph);
    const Index plain = fixed::static_code(graph, sizes, true, {}, tg::no_budget).arena_bytes;
    for (Index budget : {tg::no_budget, plain * 2 / 3}) {
      auto code = fixed::static_code(graph, sizes, true, {}, budget);
      // The least that a refusal names is a budget that works.
      if (code.arena_bytes > budget)
        code = fixed::static_code(graph, sizes, true, {}, budget = code.arena_bytes);
      REQUIRE(code.arena_bytes <= budget);
      REQUIRE(support::difference(expected, Interpretation(code).results(graph.results.size())) <
              support::rounding);
      chunked += code.recuts.empty() ? 0 : 1;
      with_halos += std::ranges::any_of(code.recuts, &fixed::Recut::served_unit) ? 1 : 0;
      uneven +=
          std::ranges::any_of(code.recuts, [](const fixed::Recut& cut) { return cut.own.size.slot != 0; })
              ? 1
              : 0;
    }
  }
  CHECK(chunked > 100 / support::thinning);
  CHECK(with_halos > 8 / support::thinning);
  CHECK(uneven > 40 / support::thinning);
}
