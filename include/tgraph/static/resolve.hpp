// Resolves a schedule once and for all. Every tensor is laid out for its largest piece, so strides are
// constants, and an address is linear in the loops' passes and the pieces' offsets. Moving each of those by
// one shows its factor.
#pragma once

#include <tgraph/plan/estimate.hpp>
#include <tgraph/run/places.hpp>
#include <tgraph/static/steps.hpp>

namespace tgraph::detail::fixed {

class Resolver {
 public:
  constexpr explicit Resolver(const Lowered& plan)
      : graph_(plan.graph()),
        ranges_(plan.ranges()),
        schedule_(graph_, plan.footprint(), ranges_, nullptr, 0, 0),
        memories_(graph_, 0),
        unit_(plan.target().alignment) {}

  constexpr StaticCode<Table> run() && {
    code_.arena_bytes = schedule_.arena_bytes;
    code_.label_count = graph_.label_count;
    for (int i = 0; i < graph_.inputs.size(); ++i)
      code_.inputs.add(kept(graph_.inputs[i], i, graph_.inputs[i].assigned != none, code_.state_bytes));
    for (int i = 0; i < graph_.parameters.size(); ++i) {
      code_.parameters.add(kept(graph_.parameters[i], memories_.parameter(i),
                                graph_.parameters[i].group != none, code_.gradient_bytes));
      memories_.layouts[memories_.gradient(i)] = memories_.layouts[memories_.parameter(i)];
    }
    number_slots();
    for (const Step& step : schedule_.steps) add(step);
    for (const Id result : graph_.results)
      code_.results.add({address_of(places().of(result)), ranges_.extents(graph_[result].shape)});
    return std::move(code_);
  }

 private:
  /// A step at the ranges as they are.
  struct Sample final : NodeCall::Locator {
    constexpr explicit Sample(const Places& at, Id of) : places(at), id(of) {}
    constexpr RawView locate(Id value, void* /*field*/) override {
      tensors.push_back(value == id ? places.at_window(places.of(value), value) : places.of(value));
      return tensors.back().view;
    }

    Places places;
    Id id;
    InlineVector<Place, max_streams + 1> tensors;  // the output, then the inputs
    Call call;
    Index first = 0;
  };

  [[nodiscard]] constexpr Places places() const { return {schedule_, memories_, ranges_}; }

  constexpr Kept kept(const Argument& argument, int memory, bool takes_room, Index& bytes) {
    memories_.layouts[memory].view = dense_view(nullptr, argument.dtype, ranges_.extents(argument.shape));
    const Index count = ranges_.elements(argument.shape), offset = bytes;
    if (takes_room) bytes += round_up(count * size_of(argument.dtype), unit_);
    return {argument.dtype,         ranges_.extents(argument.shape),
            argument.stacks.size(), static_cast<Offset>(offset),
            argument.assigned,      argument.group != none};
  }

  [[nodiscard]] constexpr bool follows(Id dim, Id loop) const {
    if (dim == none) return false;
    const DimRecord& record = graph_.dims[dim];
    return record.cut.loop == loop || follows(record.parent, loop) || follows(record.serves, loop);
  }

  constexpr void number_slots() {
    for (Id dim = 0; dim < graph_.dims.size(); ++dim) {
      const DimRecord& record = graph_.dims[dim];
      Extent& extent = extents_[extents_.add({{static_cast<Offset>(ranges_[dim].size)}})];
      if (record.cut.loop == none) continue;
      extent.offset_slot = code_.slots++;
      const Count whole = extents_[record.parent].size;
      if (record.serves != none || whole.slot != 0 || whole.most % extent.size.most != 0)
        extent.size.slot = code_.slots++;
    }
    code_.loops.add({});
    for (Id loop = 1; loop < graph_.scopes.size(); ++loop) {
      const Scope& scope = graph_.scopes[loop];
      code_.loops.add({code_.slots++, extents_[scope.dim].size,
                       scope.chunk == 0 ? 1 : scope.chunk * ranges_.unit(graph_, scope.dim)});
    }
    for (Id loop = 1; loop < graph_.scopes.size(); ++loop) {
      for (Id dim = 0; graph_.scopes[loop].chunk != 0 && dim < graph_.dims.size(); ++dim) {
        if (!follows(dim, loop)) continue;
        const DimRecord& record = graph_.dims[dim];
        const Id served = record.serves == none ? dim : record.serves;
        code_.recuts.add({loop, extents_[dim], extents_[record.parent], extents_[served],
                          ranges_.unit(graph_, dim), record.serves == none ? 0 : ranges_.unit(graph_, served),
                          record.reach, graph_.scopes[record.cut.loop].chunk,
                          code_.loops[record.cut.loop].pass_slot});
      }
    }
  }

  [[nodiscard]] constexpr Address address_of(const Place& place) const {
    const int parameters = memories_.parameter(0), gradients = memories_.gradient(0);
    Address address{.dtype = place.view.dtype, .offset = {static_cast<Offset>(place.offset)}};
    if (place.memory == memories_.arena()) return address;
    address.memory = place.memory < parameters  ? In::input
                     : place.memory < gradients ? In::parameter
                                                : In::gradient;
    address.number = place.memory - (place.memory < parameters  ? 0
                                     : place.memory < gradients ? parameters
                                                                : gradients);
    return address;
  }

  constexpr void take(Sample& sample, const Step& step) const {
    if (step.action == Step::Action::copy) {
      const auto [from, to] = sample.places.of_copy(step.node, step.operand);
      sample.tensors = {to, from};
    } else if (step.action != Step::Action::kernel) {
      sample.tensors = {sample.places.of(step.node)};
    } else {
      const Schedule::Facts& facts = schedule_.facts[step.node];
      NodeCall described(graph_, ranges_, step.node, 0, true);
      described.describe(facts.rule, sample);
      if (facts.addend != none) described.add_addend(facts.rule, facts.addend, sample);
      sample.call = described.call;
      auto& loops = sample.call.nest.loops;
      if (sample.call.indexed != none) sample.first = loops[sample.call.indexed].range.offset;
      if (!is_op<Iota>(graph_[step.node]) && !is_op<Uniform>(graph_[step.node])) return;
      // The element's global index takes the place of a second input.
      Index stride = 1;
      for (int f = loops.size() - 1; f >= 0; stride *= loops[f--].range.global) {
        loops[f].in[1] = stride;
        sample.first += loops[f].range.offset * stride;
      }
    }
  }

  [[nodiscard]] constexpr Axis axis_of(Id dim, const Loop& loop) const {
    return {
        extents_[dim].size,
        {{static_cast<Offset>(loop.in[0]), static_cast<Offset>(loop.in[1]), static_cast<Offset>(loop.in[2])},
         static_cast<Offset>(loop.out)}};
  }

  constexpr void add_copy_loops(StaticStep& made, const Step& step, const Sample& sample) const {
    const NodeRecord& node = graph_[step.node];
    const bool copies = step.action == Step::Action::copy;
    const Shape& shape = copies && !Places::spreads(node) ? graph_[node.in[step.operand]].shape : node.shape;
    for (int p = 0; p < shape.size(); ++p)
      made.loops.add(
          axis_of(shape[p],
                  {{}, {copies ? sample.tensors[1].view.strides[p] : 0}, sample.tensors[0].view.strides[p]}));
  }

  constexpr void add_kernel_loops(StaticStep& made, Id id, const Call& call) const {
    const Rule& rule = schedule_.facts[id].rule;
    const auto axis = [&](int f) {
      return f == none ? Axis{{1}, {}} : axis_of(rule.factors[f].dim, call.nest.loops[f]);
    };
    InlineVector<int, max_factors> special;
    for (const FoldedLoop& at : call.folded) {
      Axis operand = axis(at.loop);
      operand.size = extents_[graph_[graph_[id].in[0]].shape[at.loop]].size;
      made.folded[made.folds++] = {operand,
                                   axis(at.tap),
                                   axis(at.loop),
                                   static_cast<Offset>(at.stride),
                                   static_cast<Offset>(at.dilation),
                                   {static_cast<Offset>(at.shift)}};
      special.push_back(at.loop);
      special.push_back(at.tap);
    }
    for (int f = 0; f < rule.factors.size(); ++f) {
      const Axis own = axis(f);
      if (made.folds > 0 && own.step.out != 0) made.outer.add({own.size, {{}, own.step.out}});
      if (f == call.indexed) {
        made.indexed = own;
        made.integer = call.nest.loops[f].range.global;
      } else if (!special.contains(f)) {
        (call.indexed != none && (own.step.in[1] != 0 || own.step.out == 0) ? made.outer : made.loops)
            .add(own);
      }
    }
  }

  constexpr void add_adding(StaticStep& made, Adding adding) const {
    for (; !adding.always && adding.decides != none; adding = schedule_.facts[adding.decides].adds) {
      const NodeRecord& sink = graph_[adding.decides];
      made.earlier.add(is_gradient(sink) ? adds_slot : code_.loops[sink.at.loop].pass_slot, 1);
    }
    made.adds = adding.always ? Adds::always : made.earlier.count > 0 ? Adds::if_told : Adds::never;
  }

  /// With the ranges moved by one in what that slot holds.
  constexpr void add_factors(StaticStep& made, const Step& step, const Sample& before, int slot) const {
    Sample after(places(), step.node);
    take(after, step);
    for (int k = 0; k < after.tensors.size(); ++k)
      (k == 0 ? made.out : made.in[k - 1])
          .offset.add(slot, after.tensors[k].offset - before.tensors[k].offset);
    made.first.add(slot, after.first - before.first);
    for (int k = 0; k < made.folds; ++k)
      made.folded[k].shift.add(slot, after.call.folded[k].shift - before.call.folded[k].shift);
  }

  constexpr void add(const Step& step) {
    using enum Step::Action;
    if (step.action == loop) {
      StaticStep head;
      head.scope = graph_.scopes[step.scope].parent;
      head.loop = step.scope;
      code_.steps.add(head);
      return;
    }
    // The trainer takes the norm and updates after the run.
    if (step.action == commit || (step.action == trainer && !is_op<LossWeight>(graph_[step.node]))) return;
    Sample sample(places(), step.node);
    take(sample, step);
    StaticStep made{.does = step.action == kernel ? Does::kernel
                            : step.action == copy ? Does::copy
                            : step.action == fill ? Does::fill
                                                  : Does::loss_weight,
                    .scope = step.scope,
                    .op = graph_[step.node].op,
                    .is_gradient = step.is_gradient,
                    .inputs = sample.tensors.size() - 1,
                    .out = address_of(sample.tensors[0]),
                    .value = step.action == kernel ? sample.call.value : step.value,
                    .integer = sample.call.stream == none ? sample.call.integer : sample.call.stream,
                    .first = {static_cast<Offset>(sample.first)}};
    for (int k = 0; k < made.inputs; ++k) made.in[k] = address_of(sample.tensors[k + 1]);
    add_adding(made, step.adds);
    step.action == kernel ? add_kernel_loops(made, step.node, sample.call)
                          : add_copy_loops(made, step, sample);
    made.loops = made.loops.merged();
    made.outer = made.outer.merged();

    for (Id scan = step.scope; scan != top_scope; scan = graph_.scopes[scan].parent) {
      if (graph_.scopes[scan].chunk != 0) continue;
      ranges_.set_pass(graph_, scan, 1);
      add_factors(made, step, sample, code_.loops[scan].pass_slot);
      ranges_.set_pass(graph_, scan, 0);
    }
    for (Id dim = 0; step.scope != top_scope && dim < graph_.dims.size(); ++dim) {
      if (extents_[dim].offset_slot == 0 || !graph_.encloses(graph_.dims[dim].cut.loop, step.scope)) continue;
      const Range range = ranges_[dim];
      ranges_.set(dim, {range.size, 1, range.global});
      add_factors(made, step, sample, extents_[dim].offset_slot);
      ranges_.set(dim, range);
    }
    code_.steps.add(made);
  }

  const Graph& graph_;
  Ranges ranges_;  // the largest, all at offset 0
  Schedule schedule_;
  Memories memories_;
  Index unit_;
  Table<Extent> extents_;  // by dimension
  StaticCode<Table> code_;
};

}  // namespace tgraph::detail::fixed
