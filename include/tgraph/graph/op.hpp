// The contract of an op, and the context that ops are emitted to. One kind of context records and the
// other computes at once; nothing else separates compiled from eager.
#pragma once

#include <span>
#include <tgraph/graph/behaviour.hpp>
#include <tgraph/graph/rule.hpp>

namespace tgraph::detail {

/// Where a sum over shares may pass through an op.
enum class Linear : std::uint8_t {
  no,
  first,  // in operand 0, with the others whole
  each,   // in any one operand, with the others whole
  all,    // in all operands together
};

/// What an op's time follows.
enum class Work : std::uint8_t {
  stream,    // the sizes of its tensors
  products,  // its `multiplications`
  lookup,    // the sizes of its tensors, but for the one that is indexed
};

struct Context;
struct CustomInfo;
struct Kernel;
using Kernels = std::span<const Kernel>;

/// Tells whether an eager context is still there, with no look at it. A recording needs none.
struct Epoch {
  const std::uint64_t* now = nullptr;
  std::uint64_t then = 0;
};

/// An untyped handle: a context and a node in it.
struct Ref {
  Context* context = nullptr;
  Id id = none;

  [[nodiscard]] constexpr const NodeRecord& node() const;
  [[nodiscard]] constexpr Shape shape() const { return node().shape; }
  [[nodiscard]] constexpr DType dtype() const { return node().dtype; }
};

/// What a node has besides its op, type and operands.
struct Details {
  Attributes attrs = {};
  Indexing at = {};

  constexpr Details() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr Details(const Indexing& indexing) : at(indexing) {}
  template <class T>
    requires std::is_constructible_v<Attributes, T>
  constexpr Details(const T& own, const Indexing& indexing = {}) : attrs(own), at(indexing) {}
  // NOLINTEND(google-explicit-constructor)
};

/// What an op's gradient is asked: given `grad`, the gradient of `out`, that of operand `operand`.
/// The answer aligns by name: the pass sums its extra dimensions away and broadcasts the missing ones.
struct Backward {
  Ref out;
  Ref grad;
  int operand = 0;

  [[nodiscard]] constexpr Ref in(int i) const { return {out.context, out.node().in[i]}; }
  [[nodiscard]] constexpr Attributes attrs() const { return out.node().attrs; }
  [[nodiscard]] constexpr Indexing at() const { return out.node().at; }
};

/// What an op is asked that finds the gradients of several operands in one go.
struct JointBackward {
  Ref call;
  Operands grads;        // of each result; `none` for zeros
  Operands wanted = {};  // the numbers of those operands

  [[nodiscard]] constexpr Ref in(int i) const { return {call.context, call.node().in[i]}; }
  [[nodiscard]] constexpr bool wants(int i) const { return wanted.contains(i); }
};

struct ValueType {
  DType dtype = DType::f32;
  Shape shape;
};

/// The defaults. An op derives from this, adds a `name`, and hides what differs. Its nodes may have
/// `Attributes` of any type.
struct Op {
  static constexpr Behaviour does = computing;
  static constexpr Linear linear = Linear::no;
  static constexpr Work work = Work::stream;
  static constexpr bool elementwise = false;   // may write over an operand of the result's shape
  static constexpr bool sparse = false;        // adds into part of a result that starts as zeros
  static constexpr bool neutral_one = false;   // an operand of ones leaves the other unchanged
  static constexpr bool reads_narrow = false;  // its kernel takes operands that are stored in 16 bits
  /// A *call* holds no value, and its shape has the dimensions that may be split. A `Result` node right after
  /// it stands for each of its `results`, and has the `result_type`.
  static constexpr bool is_call = false;
  static constexpr int results = 1;
  /// The operand that a result is a changed copy of, or `none`. The result holds that operand's elements when
  /// the op begins, and has its very memory if nothing reads the operand later. Such results come first.
  static constexpr int updated(int /*result*/) { return none; }
  static constexpr ValueType (*result_type)(Graph&, const NodeRecord& call, int number) = nullptr;
  static constexpr bool skips_results = false;  // its kernel leaves out those that nothing reads
  static constexpr bool is_composite = false;   // then `expand` emits the ops that a result equals
  static constexpr Ref expand(Context& /*context*/, const NodeRecord& /*node*/, int /*result*/) { return {}; }
  static constexpr bool is_exact = false;  // scalars and vectors give the same bits
  /// Its kernels, unless they are in each device's table.
  static constexpr Kernels (*kernels)() = nullptr;
  /// If it names its tensors, in `custom`. Its kernels then take a `NamedCall` and not a `Nest`, and may
  /// throw.
  static constexpr bool is_named = false;
  static constexpr const CustomInfo* custom = nullptr;

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) { return rule_by_name(graph, node); }
  static constexpr Ref gradient(const Backward& /*unused*/) { return {}; }  // none flows
  /// Instead of `gradient`. Those that it leaves out, or gives as `none`, are zero.
  static constexpr Operands (*gradients)(const JointBackward&) = nullptr;

  /// From the sizes of its factors.
  static constexpr double multiplications(std::span<const double> sizes) {
    double count = 1;
    for (const double size : sizes) count *= size;
    return count;
  }

  /// The element types that a kernel is made for: of the result, and of operand 0 (the result's, if none).
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, In>;
};

/// An op's type, as a value that a node can point to. Ops are told apart by `key`, not by address.
struct OpInfo {
  std::string_view name;
  std::uint64_t key;
  Behaviour does;
  Linear linear;
  Work work;
  bool elementwise, sparse, neutral_one, reads_narrow, is_named;
  const CustomInfo* custom;
  bool is_composite, skips_results, has_joint_gradients, has_own_kernels, is_call, updates;
  int results;
  int (*updated)(int);
  Kernels (*kernels)();
  ValueType (*result_type)(Graph&, const NodeRecord&, int);
  Ref (*expand)(Context&, const NodeRecord&, int);
  Rule (*rule)(const Graph&, const NodeRecord&);
  Ref (*gradient)(const Backward&);
  Operands (*gradients)(const JointBackward&);
  double (*multiplications)(std::span<const double>);
};

template <class O>
inline constexpr OpInfo op_info{O::name,
                                key_of(O::name),
                                O::does,
                                O::linear,
                                O::work,
                                O::elementwise,
                                O::sparse,
                                O::neutral_one,
                                O::reads_narrow,
                                O::is_named,
                                O::custom,
                                O::is_composite,
                                O::skips_results,
                                std::is_function_v<decltype(O::gradients)>,
                                std::is_function_v<decltype(O::kernels)>,
                                O::is_call,
                                O::updated(0) != none,
                                O::results,
                                &O::updated,
                                O::kernels,
                                O::result_type,
                                &O::expand,
                                &O::rule,
                                &O::gradient,
                                O::gradients,
                                &O::multiplications};

constexpr bool is_call(const NodeRecord& node) { return node.op->is_call; }
constexpr bool is_result(const NodeRecord& node) { return node.op->does.made_by == MadeBy::call; }
constexpr bool has_kernel(const NodeRecord& node) { return node.op->does.made_by == MadeBy::kernel; }
constexpr bool is_computed(const NodeRecord& node) { return has_kernel(node) || is_result(node); }
constexpr bool is_sum(const NodeRecord& node) { return has_kernel(node) && node.op->does.sums; }
constexpr bool is_plain_kernel(const NodeRecord& node) { return has_kernel(node) && !node.op->does.sums; }
constexpr bool is_pure(const NodeRecord& node) { return node.op->does.freedom == Freedom::repeats; }

constexpr bool is_view(const NodeRecord& node) {
  return node.op->does.lies == Lies::in_operand && node.op->does.effect == Effect::none;
}
/// Neither a loop nor propagation relies on it.
constexpr bool is_plain_view(const NodeRecord& node) { return is_view(node) && is_pure(node); }
constexpr bool is_annotation(const NodeRecord& node) {
  return is_view(node) && node.op->does.made_by == MadeBy::bind;
}
constexpr bool is_input(const NodeRecord& node) { return node.op->does.lies == Lies::with_caller; }
constexpr bool is_parameter(const NodeRecord& node) {
  return node.op->does.lies == Lies::in_weights && node.op->does.effect == Effect::none;
}
constexpr bool is_gradient(const NodeRecord& node) { return node.op->does.lies == Lies::in_gradients; }
constexpr bool has_effect(const NodeRecord& node) { return node.op->does.effect != Effect::none; }
constexpr bool writes_weights(const NodeRecord& node) { return node.op->does.effect == Effect::on_weights; }
/// Whether the optimizer reads gradients there.
constexpr bool optimizes(const NodeRecord& node) {
  return node.op->does.made_by == MadeBy::trainer && !node.in.empty();
}

constexpr bool enters_loop(const NodeRecord& node) { return node.op->does.edge == Edge::enters; }
constexpr bool is_carry(const NodeRecord& node) { return node.op->does.edge == Edge::carries; }
constexpr bool stores_carry(const NodeRecord& node) { return node.op->does.effect == Effect::on_operand; }
constexpr bool leaves_loop(const NodeRecord& node) { return node.op->does.edge == Edge::leaves; }
constexpr bool ends_carry(const NodeRecord& node) { return leaves_loop(node) && is_view(node); }
constexpr bool sums_passes(const NodeRecord& node) { return leaves_loop(node) && node.op->does.sums; }
constexpr bool stacks_passes(const NodeRecord& node) {
  return leaves_loop(node) && !is_view(node) && !node.op->does.sums;
}

constexpr bool communicates(const NodeRecord& node) { return node.op->does.made_by == MadeBy::ranks; }
/// It combines the ranks' shares where they lie.
constexpr bool all_reduces(const NodeRecord& node) { return communicates(node) && node.op->does.hosts; }
/// It moves blocks between the ranks.
constexpr bool exchanges(const NodeRecord& node) { return communicates(node) && !node.op->does.hosts; }

/// It moves or adds the ranks' values, so it can take the terms of a sum one by one.
constexpr bool moves_linearly(const NodeRecord& node) {
  const Reduction reduction = node.attrs.as<Movement>().reduction;
  return communicates(node) && !has_effect(node) &&
         (reduction == Reduction::none || reduction == Reduction::sum);
}

/// Whether it is a product of two matrices, rather than several in one kernel.
constexpr bool is_product(const NodeRecord& node) {
  return node.op->work == Work::products && !node.op->is_composite;
}

template <class O>
constexpr bool is_op(const NodeRecord& node) {
  // A user may give an op the name of one of the library's.
  return node.op->key == op_info<O>.key && node.op->has_own_kernels == op_info<O>.has_own_kernels;
}

/// Whether the node is the view through which a value leaves a `chunked` call.
constexpr bool ends_region(const NodeRecord& node) { return node.attrs.are<RegionExit>(); }

/// Whether the node is an exchange that leaves the placements as they are, and widens shards to halos.
constexpr bool fills_halos(const NodeRecord& node) {
  const auto movement = node.attrs.as<Movement>();
  return exchanges(node) && !writes_weights(node) && movement.from == movement.to;
}

constexpr Rule rule_of(const Graph& graph, Id id) { return graph[id].op->rule(graph, graph[id]); }

constexpr Table<Rule> rules_of(const Graph& graph) {
  Table<Rule> rules;
  rules.reserve(graph.size());
  for (Id id = 0; id < graph.size(); ++id) rules.add(rule_of(graph, id));
  return rules;
}

/// Whether the result is a share of a sum when the operands with these numbers are.
constexpr bool passes_shares(const NodeRecord& node, const Operands& shares) {
  switch (node.op->linear) {
    case Linear::first:
      return shares.size() == 1 && shares[0] == 0;
    case Linear::each:
      return shares.size() == 1;
    case Linear::all:
      return shares.size() == node.in.size();
    case Linear::no:
      break;
  }
  return shares.size() == 1 && moves_linearly(node);
}

/// The nodes of a mean over a batch's labels, and of their number.
struct LabelMean {
  Id value = none, count = none;
};

struct Context {
  Graph graph;
  Id scope = top_scope;  // where nodes go
  Site site = {};        // the user's line that is being run
  int calls = 0;         // how deep in public calls; only the outermost sets `site`
  int streams = 0;       // random streams handed out
  bool eager = false;
  Epoch epoch = {};
  Table<LabelMean> label_means = {};
  // Of an eager context: runs a node as it is emitted, and tells a dimension's size.
  void (*compute)(Context&, Id) = nullptr;
  Index (*measure)(Context&, Id dim) = nullptr;

  constexpr Ref operator[](Id id) { return {this, id}; }

  template <class O>
  constexpr Ref emit(DType dtype, const Shape& shape, const Operands& in, const Details& details = {}) {
    const Id id = graph.nodes.add({&op_info<O>, dtype, shape, in, details.attrs, scope, site, details.at});
    if (eager) compute(*this, id);
    return {this, id};
  }
};

constexpr const NodeRecord& Ref::node() const { return context->graph[id]; }

/// The context of both.
constexpr Context& context_of(Ref a, Ref b) {
  if (b.id == none) fail("tgraph: a Value was used before anything was assigned to it.");
  if (a.context != b.context) fail("tgraph: two operands come from different contexts.");
  return *a.context;
}

/// Emits a one-operand op that keeps the element type.
template <class O>
constexpr Ref emit_from(Ref x, const Shape& shape, const Details& details = {}) {
  return x.context->emit<O>(x.dtype(), shape, {x.id}, details);
}

/// For passes: appends `O` of `x`, with the type, scope, line and partial marks of `x`.
template <class O>
constexpr Id append_after(Graph& graph, Id x, const Details& details = {}) {
  NodeRecord node = graph[x];
  node.op = &op_info<O>;
  node.in = {x};
  node.attrs = details.attrs;
  node.at = details.at;
  return graph.nodes.add(node);
}

/// Directs a context's nodes to another scope, for as long as it lives.
class InScope {
 public:
  constexpr InScope(Context& context, Id scope) : context_(context), before_(context.scope) {
    context.scope = scope;
  }
  InScope(const InScope&) = delete;
  InScope& operator=(const InScope&) = delete;
  constexpr ~InScope() { context_.scope = before_; }

 private:
  Context& context_;
  Id before_;
};

}  // namespace tgraph::detail
