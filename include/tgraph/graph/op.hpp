// The contract of an op, and the context that ops are emitted to. One kind of context records and the
// other computes at once; nothing else separates compiled from eager.
#pragma once

#include <span>
#include <tgraph/graph/rule.hpp>

namespace tgraph::detail {

/// How an op's value comes to exist. Passes know roles and rules, and never an op by name.
enum class Role : std::uint8_t {
  compute,     // a kernel writes it
  sum,         // a kernel writes it, or its operands accumulate into it
  result,      // one of the several values that its operand, a call, writes
  input,       // the caller's memory
  parameter,   // the weights' memory
  view,        // its operand's memory, through the rule's strides
  annotation,  // a view that states a placement; propagation erases it
  choice,      // one of its two operands, settled at bind
  own,         // its operand's value in memory that nothing else reads
  each,        // in a loop: this pass's window on an outer value
  carry,       // in a scan: the operand on the first pass, then what `next` stored
  next,        // in a scan: stores operand 1 in the carry that is operand 0
  last,        // after a scan: the final value of a carry
  stack,       // after a loop: the passes' values side by side
  total,       // after a loop: the sum of the passes' values
  collective,  // its operand, combined across a mesh axis
  exchange,    // its operand, moved between ranks into another placement
  share,       // its operand on some ranks or in a window, and elsewhere what leaves a reduction unchanged
  reshape,     // its operand's elements in their order, under another shape
  seed,        // what a trainer multiplies the loss by
  gradient,    // its operand's value in a parameter's part of the gradient buffer
  bucket,      // the gradients of a group of parameters, as one value
  norm,        // the sum of squares of a group's gradients
  update,      // the optimizer's sweep over a group, in place
  refresh,     // after an update: a parameter, filled in place from the pieces that the ranks updated
};

constexpr bool is_view(Role role) {
  return role == Role::view || role == Role::annotation || role == Role::each || role == Role::last;
}

constexpr bool leaves_loop(Role role) {
  return role == Role::stack || role == Role::total || role == Role::last;
}

constexpr bool has_kernel(Role role) { return role == Role::compute || role == Role::sum; }

constexpr bool is_computed(Role role) { return has_kernel(role) || role == Role::result; }

constexpr bool communicates(Role role) {
  return role == Role::collective || role == Role::exchange || role == Role::refresh;
}

constexpr bool optimizes(Role role) { return role == Role::norm || role == Role::update; }

constexpr bool writes_weights(Role role) { return role == Role::update || role == Role::refresh; }

/// Whether a node may move into a loop or be made twice: it has no effect, and no loop relies on its place.
constexpr bool is_pure(Role role) { return is_computed(role) || role == Role::view || role == Role::choice; }

/// All ranks make the same passes, so they may communicate in a chunk loop.
constexpr bool may_chunk(Role role) {
  return is_pure(role) || role == Role::annotation || role == Role::collective || role == Role::exchange ||
         role == Role::share;
}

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

inline constexpr int max_results = 4;
using Operands = InlineVector<Id, max_operands>;

/// What an op is asked that finds the gradients of several operands in one go.
struct JointBackward {
  Ref call;
  InlineVector<Id, max_results> grads;  // of each result; `none` for zeros
  unsigned wanted = 0;                  // a bit for each operand

  [[nodiscard]] constexpr Ref in(int i) const { return {call.context, call.node().in[i]}; }
  [[nodiscard]] constexpr bool wants(int i) const { return (wanted >> static_cast<unsigned>(i) & 1U) != 0; }
};

struct ValueType {
  DType dtype = DType::f32;
  Shape shape;
};

/// The defaults. An op derives from this, adds a `name`, and hides what differs. Its nodes may have
/// `Attributes` of any type.
struct Op {
  static constexpr Role role = Role::compute;
  static constexpr Linear linear = Linear::no;
  static constexpr Work work = Work::stream;
  static constexpr bool elementwise = false;   // may write over an operand of the result's shape
  static constexpr bool sparse = false;        // adds into part of a result that starts as zeros
  static constexpr bool neutral_one = false;   // an operand of ones leaves the other unchanged
  static constexpr bool reads_narrow = false;  // its kernel takes operands that are stored in 16 bits
  /// With more than one, its node is a *call*. That holds no value, and its shape has the dimensions that may
  /// be split. A `Result` node right after it stands for each value, and has the `result_type`.
  static constexpr int results = 1;
  static constexpr ValueType (*result_type)(Graph&, const NodeRecord& call, int number) = nullptr;
  static constexpr bool skips_results = false;  // its kernel leaves out those that nothing reads
  static constexpr bool is_composite = false;   // then `expand` emits the ops that a result equals
  static constexpr Ref expand(Context& /*context*/, const NodeRecord& /*node*/, int /*result*/) { return {}; }
  static constexpr bool is_exact = false;   // scalars and vectors give the same bits
  static constexpr bool is_custom = false;  // defined outside the library. Then `custom` is set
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
  Role role;
  Linear linear;
  Work work;
  bool elementwise, sparse, neutral_one, reads_narrow, is_custom;
  const CustomInfo* custom;
  bool is_composite, skips_results, has_joint_gradients;
  int results;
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
                                O::role,
                                O::linear,
                                O::work,
                                O::elementwise,
                                O::sparse,
                                O::neutral_one,
                                O::reads_narrow,
                                O::is_custom,
                                O::custom,
                                O::is_composite,
                                O::skips_results,
                                std::is_function_v<decltype(O::gradients)>,
                                O::results,
                                O::result_type,
                                &O::expand,
                                &O::rule,
                                &O::gradient,
                                O::gradients,
                                &O::multiplications};

constexpr bool is_call(const NodeRecord& node) { return node.op->results > 1; }

/// Whether it is a product of two matrices, rather than several in one kernel.
constexpr bool is_product(const NodeRecord& node) {
  return node.op->work == Work::products && !node.op->is_composite;
}

template <class O>
constexpr bool is_op(const NodeRecord& node) {
  return node.op->key == op_info<O>.key;
}

/// Whether the node is the view through which a value leaves a `chunked` call.
constexpr bool ends_region(const NodeRecord& node) { return node.attrs.are<RegionExit>(); }

/// Whether the node is an exchange that leaves the placements as they are, and widens shards to halos.
constexpr bool fills_halos(const NodeRecord& node) {
  const auto movement = node.attrs.as<Movement>();
  return node.op->role == Role::exchange && movement.from == movement.to;
}

constexpr Rule rule_of(const Graph& graph, Id id) { return graph[id].op->rule(graph, graph[id]); }

constexpr Table<Rule> rules_of(const Graph& graph) {
  Table<Rule> rules;
  rules.reserve(graph.size());
  for (Id id = 0; id < graph.size(); ++id) rules.add(rule_of(graph, id));
  return rules;
}

/// Whether the result is a share of a sum when the operands in the bit mask `shares` are.
constexpr bool passes_shares(const NodeRecord& node, unsigned shares) {
  switch (node.op->linear) {
    case Linear::first:
      return shares == 1;
    case Linear::each:
      return shares != 0 && (shares & (shares - 1)) == 0;
    case Linear::all:
      return shares + 1 == 1U << static_cast<unsigned>(node.in.size());
    case Linear::no:
      break;
  }
  return false;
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
  constexpr Ref emit(DType dtype, const Shape& shape, const InlineVector<Id, max_operands>& in,
                     const Details& details = {}) {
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
