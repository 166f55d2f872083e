// What an op's rule and its linearity promise of its kernel, tried on the operands that one node had.
#pragma once

#include <set>
#include <tgraph/eager/context.hpp>

namespace tgraph::detail {

using Numbers = std::vector<double>;

inline Numbers numbers_of(const RawView& view) {
  Numbers numbers;
  with_element(view.dtype, [&]<class T>(T) {
    view.for_each_offset(
        [&](Index at) { numbers.push_back(static_cast<double>(reinterpret_cast<const T*>(view.data)[at])); });
  });
  return numbers;
}

/// Within `tolerance` of the largest finite value, or of 1.
inline bool agree(const Numbers& a, const Numbers& b, double tolerance) {
  double scale = 1;
  for (const double value : a) scale = std::max(scale, std::isfinite(value) ? std::abs(value) : 0);
  return std::ranges::equal(a, b, [&](double x, double y) {
    return x == y || (std::isnan(x) && std::isnan(y)) || std::abs(x - y) <= tolerance * scale;
  });
}

class NodeLaws {
 public:
  /// `id` is no call, but may be the result of one.
  NodeLaws(const EagerContext& context, Id id, std::set<std::string>& broken)
      : context_(context),
        graph_(context.graph),
        value_(context.graph[id]),
        node_(context.graph[maker_of(context.graph, id)]),
        rule_(rule_of(context.graph, maker_of(context.graph, id))),
        broken_(broken) {
    for (const Id operand : node_.in) operands_.push_back(context.held(operand).view);
    tolerance_ = value_.dtype == DType::f32 ? 1e-4 : value_.dtype == DType::f64 ? 1e-10 : 0;
  }

  void check() && {
    const RawView whole = evaluate(operands_);
    if (!node_.in.empty() && std::ranges::all_of(numbers_of(whole), [](double x) { return std::isnan(x); }))
      broken_.insert(text(node_.op->name, ": it gives no number for this sample, so nothing was checked"));
    for (int f = 0; f < rule_.factors.size(); ++f) {
      for (const Index chunk : {1, 2}) {
        if (rule_.factors[f].use != Use::whole) check_pieces(whole, f, chunk);
      }
    }
    std::vector<RawView> reversed;
    reversed.reserve(operands_.size());
    for (const RawView& operand : operands_) reversed.push_back(column_major(operand, numbers_of(operand)));
    expect(numbers_of(whole), numbers_of(evaluate(reversed)), "its result depends on its operands' strides");
    Operands all;
    for (int i = 0; i < node_.in.size() && is_floating(node_.dtype); ++i) {
      if (passes_shares(node_, {i})) check_linear(whole, {i});
      all.push_back(i);
    }
    if (all.size() > 1 && passes_shares(node_, all)) check_linear(whole, all);
  }

 private:
  void expect(const Numbers& wanted, const Numbers& got, const std::string& law) {
    if (!agree(wanted, got, tolerance_)) broken_.insert(text(node_.op->name, ": ", law));
  }

  /// A tensor like `like` that holds `values`. Integers come from `like` itself, as a double may not hold
  /// them.
  RawView column_major(const RawView& like, const Numbers& values) {
    RawView view = like;
    view.data = memory_.emplace_back(like.count() * size_of(like.dtype), "a check").data();
    Index stride = 1;
    for (int p = 0; p < view.sizes.size(); ++p)
      view.strides[p] = std::exchange(stride, stride * view.sizes[p]);
    cpu::copy_view(like, view, false, *context_.setting().executor);
    auto value = values.begin();
    with_element(view.dtype, [&]<class T>(T) {
      if (is_floating(view.dtype))
        view.for_each_offset(
            [&](Index at) { reinterpret_cast<T*>(view.data)[at] = static_cast<T>(*value++); });
    });
    return view;
  }

  /// The kernel's result for the whole, or for pass `pass` of a loop over pieces of a factor.
  RawView evaluate(const std::vector<RawView>& operands, int factor = none, Index chunk = 0, Index pass = 0) {
    Graph& graph = graph_;
    graph.nodes = {};
    graph.results = {};
    graph.inputs.assign(node_.in.size(), {});
    const Id loop =
        factor == none
            ? none
            : graph.scopes.add({.parent = top_scope, .dim = rule_.factors[factor].dim, .chunk = chunk});
    NodeRecord node = node_;
    for (int i = 0; i < node.in.size(); ++i) {
      const NodeRecord& operand = context_.graph[node_.in[i]];
      node.in[i] =
          graph.nodes.add({&op_info<Input>, operand.dtype, operand.shape, {}, Numbered{i}, top_scope, {}});
      if (const int at = rule_.position_of(factor, i); at != none && !rule_.slides(factor))
        node.in[i] = piece_of(graph, node.in[i], at, {.loop = loop}, top_scope);
    }
    if (const int at = rule_.position_of(factor, the_result); at != none)
      node.shape[at] = graph.piece(node.shape[at], {.loop = loop});
    const Id id = graph.nodes.add(node);
    graph.results.add(is_call(node) ? add_result(graph, id, result_number(value_)) : id);
    tidy(graph);
    GlobalSizes sizes = context_.sizes();
    sizes.extend(graph);
    ranges_.reset(graph, sizes, {});
    if (loop != none) ranges_.set_pass(graph, loop, pass);

    const Topology alone(Graph{}, {}, 1);
    EagerSetting setting = context_.setting();
    setting.states = &states_;
    std::vector<Memories::Layout> layouts;
    layouts.reserve(operands.size());
    for (const RawView& operand : operands) layouts.push_back({operand});
    EagerPlan plan(graph, ranges_, alone, context_.kernels(), setting, layouts, 1);
    const Memory& result = memory_.emplace_back(plan.schedule().output_bytes[0], "a check");
    std::fill_n(result.data(), result.size(),
                std::byte{value_.dtype == DType::boolean ? std::uint8_t{1} : std::uint8_t{0x7F}});
    const Memory scratch(plan.schedule().arena_bytes, "a check");
    Memories& memories = plan.memories();
    memories.addresses[memories.output(0)] = result.data();
    memories.addresses[memories.arena()] = scratch.data();
    plan.given().place = ++calls_;
    plan.run();
    return plan.result(0);
  }

  void check_pieces(const RawView& whole, int factor, Index chunk) {
    const Id dim = rule_.factors[factor].dim;
    const int position = is_call(node_) ? value_.shape.find(dim) : rule_.position_of(factor, the_result);
    const std::string along(graph_.dims[dim].name);
    const Index grains = context_.sizes().of(context_.graph, graph_.grain(dim));
    Numbers total;
    for (Index pass = 0; pass < ceil_div(grains, chunk); ++pass) {
      const RawView piece = evaluate(operands_, factor, chunk, pass);
      if (position != none) {
        RawView window = whole;
        window.advance(position, ranges_[graph_[graph_.results[0]].shape[position]].offset);
        window.sizes = piece.sizes;
        expect(numbers_of(window), numbers_of(piece),
               "a piece along " + along + " is not that piece of the whole result");
        continue;
      }
      const Numbers share = numbers_of(piece);
      if (pass == 0) total = share;
      if (pass > 0)
        comm::combiner(DType::f64, rule_.reduction)(total.data(), share.data(), 8 * std::ssize(share));
    }
    if (position == none)
      expect(numbers_of(whole), total, "the pieces along " + along + " do not combine to the whole result");
  }

  /// Splits each operand that `shares` numbers into two that add up to it.
  void check_linear(const RawView& whole, const Operands& shares) {
    std::vector<RawView> first = operands_, second = operands_;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!shares.contains(static_cast<int>(i))) continue;
      Numbers rest = numbers_of(operands_[i]);
      Numbers part(rest.size());
      for (std::size_t k = 0; k < rest.size(); ++k) rest[k] -= part[k] = double{random_unit(i, k)} - 0.5;
      first[i] = column_major(operands_[i], part);
      second[i] = column_major(operands_[i], rest);
    }
    Numbers sum = numbers_of(evaluate(first));
    std::ranges::transform(sum, numbers_of(evaluate(second)), sum.begin(), std::plus{});
    expect(numbers_of(whole), sum, "it is not linear as it declares");
  }

  const EagerContext& context_;
  Graph graph_;
  NodeRecord value_;  // the node, or one of its results
  NodeRecord node_;
  Rule rule_;
  std::set<std::string>& broken_;
  std::vector<RawView> operands_;
  double tolerance_;
  Ranges ranges_;
  std::vector<Memory> memory_;
  KernelStates states_;
  Index calls_ = 0;
};

}  // namespace tgraph::detail
