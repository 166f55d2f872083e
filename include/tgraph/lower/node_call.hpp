// From a node and the views of its tensors to the call that its kernel takes.
#pragma once

#include <tgraph/lower/named_call.hpp>
#include <tgraph/ops/random.hpp>
#include <tgraph/ops/unfold.hpp>

namespace tgraph::detail {

/// Where the first indices that are at hand of the narrow tensor and of its taps lie in the wide one's piece.
constexpr Index local_shift(const Sliding& slide, const Shape& wide, const Shape& narrow,
                            const Ranges& ranges) {
  const Index tap = slide.tap == none ? 0 : ranges[narrow[slide.tap]].offset;
  return slide.stride * ranges[narrow[slide.narrow]].offset + slide.dilation * tap + slide.shift -
         ranges[wide[slide.wide]].offset;
}

/// A call, with room for all that it points to. Describing it allocates nothing.
class NodeCall {
 public:
  /// Gives the layout of a node's value. `field` is the pointer in the call that is to hold its address.
  class Locator {
   public:
    constexpr virtual RawView locate(Id value, void* field) = 0;

   protected:
    Locator() = default;
    Locator(const Locator&) = default;
    Locator& operator=(const Locator&) = default;
    ~Locator() = default;
  };

  /// With `as_nest`, even an op that names its tensors gets one.
  constexpr NodeCall(const Graph& graph, const Ranges& ranges, Id id, int rank = 0, bool as_nest = false)
      : graph_(graph), ranges_(ranges), id_(id), node_(graph[id]), named_{&graph, &ranges, node_.op->custom} {
    call.attrs = node_.attrs;
    call.stream = node_.index();
    call.nest.precision = node_.precision;
    if (as_nest || !node_.op->is_named) {
      if (node_.in.size() > max_operands)
        fail("tgraph: the kernel of ", node_.op->name, " takes a nest, which holds ", max_operands,
             " operands.");
      results_ = Table<RawView>(is_call(node_) ? node_.op->results : 0);
      call.results = {results_.begin(), results_.end()};
      return;
    }
    int updated = 0;
    while (updated < node_.op->results && node_.op->updated(updated) != none) ++updated;
    tensors_ = Table<NamedTensor>(node_.in.size() + node_.op->results - updated);
    named_.inputs = {tensors_.begin(), tensors_.begin() + node_.in.size()};
    named_.outputs = {tensors_.begin() + node_.in.size(), tensors_.end()};
    named_.rank = rank;
    for (int a = 0; a < std::ssize(named_.op->attributes); ++a)
      named_.attributes.push_back(graph.settings[graph.attributes[node_.index() + a]].value);
    call.named = &named_;
  }
  NodeCall(const NodeCall&) = delete;
  NodeCall& operator=(const NodeCall&) = delete;
  ~NodeCall() = default;

  /// At the ranges as they are now.
  constexpr void describe(const Rule& rule, Locator& locator) {
    if (call.named != nullptr) return describe_named(locator);
    describe_nest(rule, locator);
    describe_constants();
  }

  /// Gives a product, once it is described, the node that it adds to its result.
  constexpr void add_addend(const Rule& rule, Id addend, Locator& locator) {
    Nest& nest = call.nest;
    const RawView view = locator.locate(addend, static_cast<void*>(&nest.in[2]));
    nest.stored[2] = view.dtype;
    for (int f = 0; f < rule.factors.size(); ++f) {
      const int position = rule.reduces(f) ? none : graph_[addend].shape.find(rule.factors[f].dim);
      if (position != none) nest.loops[f].in[2] = view.strides[position];
    }
  }

  Call call;

 private:
  void describe_named(Locator& locator) {
    named_.batch.clear();
    const auto describe = [&](int tensor, Id value, const auto& declared) {
      const RawView view = locator.locate(value, static_cast<void*>(&tensors_[tensor].view.data));
      tensors_[tensor] = named_.describe(graph_[value], view, declared.dims);
    };
    const auto result = [&](int number) {
      Id found = id_;
      if (is_call(node_)) ++found;
      while (result_number(graph_[found]) != number) ++found;
      return found;
    };
    // The kernel changes an input where the result of that is.
    int number = 0;
    for (int i = 0; i < node_.in.size(); ++i)
      describe(i, node_.op->updated(number) == i ? result(number++) : node_.in[i],
               named_.op->input_at(static_cast<std::size_t>(i)));
    for (int k = 0; number + k < node_.op->results; ++k)
      describe(node_.in.size() + k, result(number + k), named_.op->outputs[static_cast<std::size_t>(k)]);
  }

  constexpr void describe_nest(const Rule& rule, Locator& locator) {
    Nest& nest = call.nest;
    nest.loops.clear();
    for (const Factor& factor : rule.factors) nest.loops.push_back({ranges_[factor.dim]});
    for (int tensor = is_call(node_) ? 0 : the_result; tensor < node_.in.size(); ++tensor) {
      const bool is_out = tensor == the_result;
      RawView view = is_out ? locator.locate(id_, static_cast<void*>(&nest.out))
                            : locator.locate(node_.in[tensor], static_cast<void*>(&nest.in[tensor]));
      nest.stored[is_out ? max_operands : tensor] = view.dtype;
      // The factors that share a position divide its stride among them.
      for (int f = rule.factors.size() - 1; f >= 0; --f) {
        const int position = rule.position_of(f, tensor);
        if (position == none) continue;
        Loop& loop = nest.loops[f];
        (is_out ? loop.out : loop.in[tensor]) = view.strides[position];
        view.strides[position] *= loop.range.size;
      }
    }
    for (auto [value, end] = values_of(graph_, id_); is_call(node_) && value < end; ++value) {
      RawView& view = results_[result_number(graph_[value])];
      view = locator.locate(value, static_cast<void*>(&view.data));
    }
    call.indexed = rule.indexed;
  }

  /// What the attributes that several ops share come to, at these settings and sizes.
  constexpr void describe_constants() {
    if (const int rate = node_.attrs.as<Dropping>().rate; rate != none)
      call.value = graph_.settings[rate].value;
    if (node_.at.slides != none) {
      const Shape& narrow = graph_[node_.in[0]].shape;
      call.value = node_.attrs.as<Border>().value;
      call.folded.clear();
      for (const Sliding& slide : graph_.slides[node_.at.slides].along) {
        call.folded.push_back({slide.narrow, slide.tap, ranges_[narrow[slide.narrow]].size, slide.stride,
                               slide.dilation, local_shift(slide, node_.shape, narrow, ranges_)});
      }
    }
    if (node_.attrs.are<Literal>()) {
      const auto [value, integer, setting, dim, axis] = node_.attrs.as<Literal>();
      call.integer = axis != none ? ranges_.mesh().size[axis] : dim != none ? ranges_[dim].global : integer;
      call.value = axis != none || dim != none ? static_cast<double>(call.integer)
                   : setting != none           ? graph_.settings[setting].value
                                               : value;
    }
  }

  const Graph& graph_;
  const Ranges& ranges_;
  Id id_;
  const NodeRecord& node_;
  NamedCall named_;
  Table<NamedTensor> tensors_;  // its inputs, then its outputs
  Table<RawView> results_;
};

}  // namespace tgraph::detail
