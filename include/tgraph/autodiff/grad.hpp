// Reverse-mode gradients. They are ordinary nodes, so every later pass applies to them, and this one too.
#pragma once

#include <tgraph/autodiff/saver.hpp>
#include <tgraph/ops/scan.hpp>

namespace tgraph {
namespace detail {

class Backpropagation {
 public:
  constexpr Backpropagation(Ref of, const Table<Id>& wanted)
      : context_(*of.context),
        graph_(context_.graph),
        order_(Ordering(graph_, Table<Id>(1, of.id)).order()),
        nexts_(nexts_of(graph_)),
        varies_(graph_.size()),
        windows_(context_.eager ? graph_.size() : 0) {
    for (const Id id : wanted) varies_[id] = true;
    find_what_varies();
  }

  /// The gradient of every node of the current scope, if that of `of` is `seed`; `none` where it is zero.
  constexpr Table<Id> run(Ref of, Ref seed) {
    const Id first_node = graph_.size();
    const Id first_scope = graph_.scopes.size();
    const Site site = context_.site;
    Table<Id> grads(first_node, none);
    add_to(grads, of.id, seed);
    int at = order_.size() - 1;
    reverse(context_.scope, at, grads);
    Saver(context_, Recompute::least, first_scope).mend(first_node);
    separate_regions(first_node);
    for (Id id = first_node; id < graph_.size(); ++id) graph_[id].site.backward = true;
    context_.site = site;
    return grads;
  }

 private:
  // The gradient of a `chunked` region runs at another time, so it is a region of its own.
  constexpr void separate_regions(Id first_node) {
    Table<Id> twins(graph_.regions.size(), none);
    const auto twin = [&](const auto& self, Id id) -> Id {
      if (id != none && twins[id] == none) {
        const ForcedRegion region = graph_.regions[id];
        const Id parent = self(self, region.parent);
        twins[id] = graph_.regions.add({region.dim, region.chunk, parent, true});
      }
      return id == none ? none : twins[id];
    };
    for (Id id = first_node; id < graph_.size(); ++id)
      graph_[id].site.region = twin(twin, graph_[id].site.region);
  }

  // A carry can come to vary through its next value, so this runs to a fixed point.
  constexpr void find_what_varies() {
    for (bool again = true; again;) {
      again = false;
      for (const Id id : order_) {
        const NodeRecord& node = graph_[id];
        if (varies_[id] || !(is_floating(node.dtype) || is_call(node))) continue;
        for (const Id operand : node.in) varies_[id] = static_cast<char>(varies_[id] | varies_[operand]);
        if (varies_[id] && stores_carry(node) && !varies_[node.in[0]]) {
          varies_[node.in[0]] = true;
          again = true;
        }
      }
    }
  }

  constexpr void add_to(Table<Id>& grads, Id id, Ref share) {
    if (share.id == none || !varies_[id]) return;
    const Shape shape = graph_[id].shape;
    if (share.node().shape != shape) share = arrange(sum_to(share, shape), shape);
    grads[id] = grads[id] == none ? share.id : (context_[grads[id]] + share).id;
  }

  /// An eager scan slices its input once for each index, so the gradients of one value's slices go into one
  /// tensor, in place. Completes the gradient of `id`, and returns whether it has passed it on.
  constexpr bool add_windows(Table<Id>& grads, Id id) {
    add_to(grads, id, windows_[id]);
    const NodeRecord node = graph_[id];
    if (grads[id] == none || !is_op<Slice>(node) || !varies_[node.in[0]]) return false;
    Ref& sum = windows_[node.in[0]];
    sum = with_window(sum, context_[grads[id]], context_[node.in[0]].shape(), node.at);
    return true;
  }

  /// Takes the nodes of `scope` from `order_[at]` down. `grads` also gathers the shares of outer values.
  constexpr void reverse(Id scope, int& at, Table<Id>& grads) {
    while (at >= 0 && graph_.encloses(scope, graph_[order_[at]].scope)) {
      const Id id = order_[at];
      if (graph_[id].scope != scope) {
        reverse_scan(graph_.child_toward(scope, graph_[id].scope), at, grads);
        continue;
      }
      --at;
      if (context_.eager && add_windows(grads, id)) continue;
      if (grads[id] == none && !is_call(graph_[id])) continue;
      if (graph_[id].op->does.edge != Edge::none || is_result(graph_[id])) continue;
      JointBackward b{context_[id], {grads[id]}};
      while (b.grads.size() < graph_[id].op->results) b.grads.push_back(none);
      for (int next = at + 2; next < order_.size() && maker_of(graph_, order_[next]) == id; ++next)
        b.grads[graph_[order_[next]].index()] = grads[order_[next]];
      if (std::ranges::count(b.grads, none) == b.grads.size()) continue;
      for (int i = 0; i < graph_[id].in.size(); ++i) {
        if (varies_[graph_[id].in[i]]) b.wanted.push_back(i);
      }
      context_.site = graph_[id].site;
      for_each_gradient(b, [&](Id operand, Ref share) { add_to(grads, operand, share); });
    }
  }

  // The gradient of a scan is a scan in the other direction, in which each edge turns into its transpose:
  // a stack into an each and back, a total into a read of an outer value and back, a carry into a carry.
  constexpr void reverse_scan(Id forward, int& at, Table<Id>& outer) {
    const Scope scope = graph_.scopes[forward];
    const Id backward = graph_.scopes.add({context_.scope, scope.dim, 0, !scope.reverse, forward});
    Table<Id> grads(outer.size(), none);
    const Table<Id> carries = enter(forward, backward, outer, grads);
    {
      const InScope inside(context_, backward);
      reverse(forward, at, grads);
    }
    for (const Id id : order_) {
      if (grads[id] == none && carries[id] == none) continue;
      const NodeRecord node = graph_[id];
      context_.site = node.site;
      if (carries[id] != none) {
        const Ref carry = context_[carries[id]];
        add_to(outer, node.in[0],
               close_carry(carry, grads[id] == none ? zeros_like(carry) : context_[grads[id]]));
      } else if (!graph_.encloses(forward, node.scope)) {
        add_to(outer, id, total(context_[grads[id]], backward));
      } else if (enters_loop(node)) {
        add_to(outer, node.in[0], stack(context_[grads[id]], backward));
      }
    }
  }

  /// Hands the gradients of a scan's exits to its body. Returns the backward carry of each forward one.
  constexpr Table<Id> enter(Id forward, Id backward, const Table<Id>& outer, Table<Id>& grads) {
    Table<Id> finals(outer.size(), none);
    for (const Id id : order_) {
      if (outer[id] == none || graph_[id].at.loop != forward) continue;
      const Id operand = graph_[id].in[0];
      const Ref grad = context_[outer[id]];
      const InScope place(context_, ends_carry(graph_[id]) ? context_.scope : backward);
      add_to(ends_carry(graph_[id]) ? finals : grads, operand,
             stacks_passes(graph_[id]) ? each(grad, backward) : grad);
    }
    Table<Id> carries(outer.size(), none);
    for (const Id id : order_) {
      if (graph_[id].scope != forward || !is_carry(graph_[id]) || !varies_[id]) continue;
      const Ref first = finals[id] == none ? zeros_like(context_[id]) : context_[finals[id]];
      const InScope inside(context_, backward);
      carries[id] = map<Carry>(first).id;
      add_to(grads, graph_[nexts_[id]].in[1], context_[carries[id]]);
    }
    return carries;
  }

  Context& context_;
  Graph& graph_;
  Table<Id> order_;
  Table<Id> nexts_;
  Marks varies_;  // with a value whose gradient is wanted
  Table<Ref> windows_;
};

/// The gradient of the sum of `of`, for each of `wanted`; `none` for one that it does not depend on. A `seed`
/// weights the sum.
constexpr Table<Id> gradients(Ref of, const Table<Id>& wanted, Ref seed = {}) {
  for (const Id id : wanted) {
    if (of.context->graph[id].scope == of.context->scope) continue;
    fail(
        "tgraph::grad: in the body of a loop, it is taken with respect to values of that body, and outside a "
        "loop to values outside it.");
  }
  if (seed.id == none) seed = number(of, 1);
  const Table<Id> all = Backpropagation(of, wanted).run(of, seed);
  Table<Id> found;
  for (const Id id : wanted) found.add(all[id]);
  return found;
}

template <class Y>
constexpr auto check_scalar() {
  constexpr bool scalar = std::is_same_v<Y, Value<f32>> || std::is_same_v<Y, Value<f64>>;
  static_assert(scalar,
                "tgraph: a loss, or what grad is taken of, is one floating Value with no dimensions.");
  return scalar;
}

template <class X>
concept Differentiable = is_tree<X>;

/// Replaces the handle of each Value in `x` by `change(handle)`.
template <class X, class Change>
constexpr X with_each_value(X x, const Change& change) {
  for_each_leaf(x, [&]<class V>(V& leaf, const LeafPlace& /*place*/) {
    check_element_type<std::floating_point<typename V::element_type>, typename V::element_type>();
    leaf = Access::wrap<V>(change(ref_of(leaf)));
  });
  return x;
}

template <class X>
constexpr X gradients_for(Ref y, const X& x, Ref seed) {
  Table<Id> wanted;
  with_each_value(x, [&](Ref leaf) {
    context_of(y, leaf);
    wanted.add(leaf.id);
    return leaf;
  });
  const Table<Id> found = gradients(y, wanted, seed);
  int number = 0;
  return with_each_value(x, [&](Ref leaf) {
    const Id id = found[number++];
    return id == none ? zeros_like(leaf) : Ref{leaf.context, id};
  });
}

}  // namespace detail

/// The gradient of the scalar `y` with respect to `x`, which is a Value, a tuple of them, a Stacked or a
/// parameter struct. The result has the type of `x`, and is zero wherever `y` does not depend on `x`.
template <AnyValue Y, detail::Differentiable X>
constexpr X grad(Y y, const X& x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(y), where);
  if constexpr (!check_scalar<Y>()) {
    return with_each_value(x, [](Ref leaf) { return arrange(stand_in_for(leaf), leaf.shape()); });
  }
  return gradients_for(ref_of(y), x, {});
}

/// The same for a `y` of any shape whose own gradient is `of_y`: a vector-Jacobian product.
template <AnyValue Y, detail::Differentiable X>
constexpr X grad(Y y, const X& x, std::type_identity_t<Y> of_y,
                 detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(y), where);
  check_element_type<std::floating_point<typename Y::element_type>, typename Y::element_type>();
  context_of(ref_of(y), ref_of(of_y));
  return gradients_for(ref_of(y), x, ref_of(of_y));
}

}  // namespace tgraph
