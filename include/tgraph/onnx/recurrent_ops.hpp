// ONNX's RNN, GRU and LSTM: for each direction, a scan over the sequence.
#pragma once

#include <tgraph/onnx/product_ops.hpp>

namespace tgraph::detail::onnx {

class Recurrence {
 public:
  /// An RNN has 1 gate, a GRU 3 and an LSTM 4.
  Recurrence(NodeView& n, Index gates)
      : n_(n),
        gates_(gates),
        has_batch_first_(n.flag("layout")),
        x_(in_usual_order(n.of_rank(0, 3, 3))),
        width_(n.of_rank(2, 3, 3).sizes[2]) {
    n.pass_over({"hidden_size"});
    if (gates == 4 && n.flag("input_forget")) fail("input_forget is not supported");
    const std::vector<std::string> usual = gates == 1   ? std::vector<std::string>{"Tanh"}
                                           : gates == 3 ? std::vector<std::string>{"Sigmoid", "Tanh"}
                                                        : std::vector<std::string>{"Sigmoid", "Tanh", "Tanh"};
    const std::vector<std::string>& given = n.attribute("activations").texts;
    rectifies_ = gates == 1 && !given.empty() && std::ranges::count(given, "Relu") == std::ssize(given);
    for (std::size_t i = 0; i < given.size() && !rectifies_; ++i) {
      if (given[i] != usual[i % usual.size()]) fail("the activation ", given[i], " is not supported");
    }
  }

  Arrays run() {
    const std::string way = n_.word("direction", {"forward", "reverse", "bidirectional"});
    std::vector<Arrays> parts(gates_ == 4 ? 3 : 2);
    for (direction_ = 0; direction_ < (way == "bidirectional" ? 2 : 1); ++direction_) {
      const Arrays own = scanned(way == "reverse" || direction_ == 1);
      for (std::size_t i = 0; i < own.size(); ++i)
        parts[i].push_back(regroup(own[i], i == 0 ? 1 : 0, i == 0 ? 1 : 0, {1}));
    }
    const Array all = joined(parts[0], 1);
    Arrays results = {has_batch_first_ ? transpose(all, {2, 0, 1, 3}) : all};
    while (results.size() < parts.size()) results.push_back(in_usual_order(joined(parts[results.size()], 0)));
    return results;
  }

 private:
  [[nodiscard]] Array in_usual_order(const Array& x) const {
    return has_batch_first_ ? transpose(x, {1, 0, 2}) : x;
  }
  [[nodiscard]] Array of_direction(const Array& x) const {
    return without_axes(part(x, 0, direction_, 1), {0});
  }
  /// `count` of them from `first` on, along the last axis.
  [[nodiscard]] Array gate(const Array& x, Index first, Index count = 1) const {
    return part(x, x.rank() - 1, first * width_, count * width_);
  }

  /// `x` is the inputs' part of the gates.
  Arrays next(const Array& x, const Arrays& state) {
    const Array weights = swapped(of_direction(n_[2]));
    const auto recurrent = [&](const Array& hidden, Index first, Index count) {
      const Array made = matrix_product(hidden, gate(weights, first, count));
      return n_.has(3) ? made + gate(of_direction(n_.of_rank(3, 2, 2)), gates_ + first, count) : made;
    };
    const Array& hidden = state[0];
    if (gates_ == 3) {
      const Array both = apply<Sigmoid>(gate(x, 0, 2) + recurrent(hidden, 0, 2)), keeps = gate(both, 0),
                  resets = gate(both, 1);
      const Array fresh =
          apply<Tanh>(gate(x, 2) + (n_.flag("linear_before_reset") ? resets * recurrent(hidden, 2, 1)
                                                                   : recurrent(resets * hidden, 2, 1)));
      return {fresh + keeps * (hidden - fresh)};
    }
    const Array sums = x + recurrent(hidden, 0, gates_);
    if (gates_ == 1) return {rectifies_ ? apply<Relu>(sums) : apply<Tanh>(sums)};
    const auto opened = [&](Index number, const Array& cell) {
      return apply<Sigmoid>(n_.has(7)
                                ? gate(sums, number) + gate(of_direction(n_.of_rank(7, 2, 2)), number) * cell
                                : gate(sums, number));
    };
    const Array cell = opened(2, state[1]) * state[1] + opened(0, state[1]) * apply<Tanh>(gate(sums, 3));
    return {opened(1, cell) * apply<Tanh>(cell), cell};
  }

  /// With each axis as at most one dimension, so that a pass leaves its state as it found it.
  static Array plain(Array x) {
    for (std::size_t p = 0; p < x.rank(); ++p) {
      if (x.axes[p].size() > 1) single(x, p);
    }
    return x;
  }

  static Array at_this_pass(Array x, Id scan) {
    const Id steps = x.scene().graph.scopes[scan].dim;
    const int position = single(x, 0);
    const Ref renamed = emit_from<Rename>(x.ref, spliced(x.ref.shape(), position, {steps}));
    x.axes.erase(x.axes.begin());
    return array_of(each(arrange(renamed, in_order({steps}, renamed.shape())), scan), x.axes);
  }

  /// Each step's hidden state, and then the last state.
  Arrays scanned(bool is_reversed) {
    Scene& scene = n_.scene;
    Array inputs = matrix_product(x_, swapped(of_direction(n_.of_rank(1, 3, 3))));
    if (n_.has(3)) inputs = inputs + gate(of_direction(n_.of_rank(3, 2, 2)), 0, gates_);
    Arrays state;
    for (std::size_t i = 5; i < (gates_ == 4 ? 7U : 6U); ++i) {
      const Array first = n_.has(i) ? of_direction(in_usual_order(n_.of_rank(i, 3, 3))) : scalar_like(x_, 0);
      require_same_type(first, x_);
      state.push_back(plain(expand(first, {x_.sizes[1], width_})));
    }
    const Id steps = scene.named(text("step ", scene.graph.scopes.size(), " of ", x_.sizes[0]), x_.sizes[0]);
    const Id scan = scene.graph.scopes.add({.parent = scene.scope, .dim = steps, .reverse = is_reversed});
    const Array x = at_this_pass(inputs, scan);
    std::optional<Array> counts;
    if (n_.has(4))
      counts = at_this_pass(
          counting(scene, x_.sizes[0], 0, 3) < regroup(as(DType::i64, n_.of_rank(4, 1, 1)), 1, 1, {1}), scan);
    Ref all;
    std::vector<Shape> axes;
    {
      const InScope inside(scene, scan);
      for (Array& own : state) own = array_of(map<Carry>(own.value()), own.axes);
      const Arrays made = next(x, state);
      const Array shown = counts ? either(*counts, made[0], 0) : made[0];
      all = stack(shown.ref, scan);
      axes = shown.axes;
      for (std::size_t i = 0; i < state.size(); ++i) {
        Array own = plain(counts ? either(*counts, made[i], state[i]) : made[i]);
        if (own.sizes != state[i].sizes) fail("its state does not suit its input");
        const Alignment aligned({{&state[i], {0, 1}}, {&own, {0, 1}}});
        state[i].ref = close_carry(state[i].ref, arrange(own.ref, state[i].ref.shape()));
      }
    }
    axes.insert(axes.begin(), {steps});
    state.insert(state.begin(), array_of(all, axes));
    return state;
  }

  NodeView& n_;
  Index gates_;
  bool has_batch_first_, rectifies_ = false;
  Array x_;
  Index width_, direction_ = 0;
};

inline void add_recurrent(Operators& all) {
  all.add("RNN", [](NodeView& n) { return Recurrence(n, 1).run(); });
  all.add("GRU", [](NodeView& n) { return Recurrence(n, 3).run(); });
  all.add("LSTM", [](NodeView& n) { return Recurrence(n, 4).run(); });
}

}  // namespace tgraph::detail::onnx
