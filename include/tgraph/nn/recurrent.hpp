// A gated recurrent unit and a long short-term memory, as scans.
#pragma once

#include <tgraph/ops/all.hpp>

namespace tgraph {
namespace detail {
struct SigmoidGate : Dim<"gru_sigmoid_gate", 2> {};
}  // namespace detail

/// A GRU's reset, update and new gates, in that order.
struct GruGate : Dim<"gru_gate", 3> {};

/// The units as the weights read them, from the step before.
template <Dimension Hidden>
struct Previous : Alias<Hidden, detail::suffixed<Hidden::spec.name.size()>(Hidden::spec.name, "_previous")> {
};

/// PyTorch's parameters, with the two matrices transposed.
template <Dimension In, Dimension Hidden, std::floating_point T = f32>
struct Gru {
  BOOST_HANA_DEFINE_STRUCT(Gru, (Value<T, In, GruGate, Hidden>, weight_ih),
                           (Value<T, Previous<Hidden>, GruGate, Hidden>, weight_hh),
                           (Value<T, GruGate, Hidden>, bias_ih), (Value<T, GruGate, Hidden>, bias_hh));
};

/// Runs along `Time` from the state `first`, which has `Hidden` and the other dimensions of `x` but `In`.
/// Returns a pair: the last state, and all of them with `Time` in front.
template <Dimension Time, class In, class Hidden, class T, AnyValue X, AnyValue State>
constexpr auto gru(const Gru<In, Hidden, T>& w, X x, State first, Direction direction = Direction::forward,
                   detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  const auto step = [&](auto input, State state) {
    const auto own =
        contract<Previous<Hidden>>(rename<Hidden, Previous<Hidden>>(state), w.weight_hh) + w.bias_hh;
    const auto gates =
        sigmoid(slice<GruGate, detail::SigmoidGate>(input) + slice<GruGate, detail::SigmoidGate>(own));
    const auto fresh =
        tanh(take<GruGate>(input, 2) + take<detail::SigmoidGate>(gates, 0) * take<GruGate>(own, 2));
    const auto next = fresh + take<detail::SigmoidGate>(gates, 1) * (state - fresh);
    return std::pair(next, next);
  };
  // The inputs' share of all steps is one large product.
  return scan<Time>(contract<In>(x, w.weight_ih) + w.bias_ih, first, step, direction);
}

/// An LSTM's input, forget, cell and output gates, in that order.
struct LstmGate : Dim<"lstm_gate", 4> {};

/// PyTorch's parameters, with the two matrices transposed.
template <Dimension In, Dimension Hidden, std::floating_point T = f32>
struct Lstm {
  BOOST_HANA_DEFINE_STRUCT(Lstm, (Value<T, In, LstmGate, Hidden>, weight_ih),
                           (Value<T, Previous<Hidden>, LstmGate, Hidden>, weight_hh),
                           (Value<T, LstmGate, Hidden>, bias_ih), (Value<T, LstmGate, Hidden>, bias_hh));
};

/// As `gru`, with a tuple of the hidden state and the cell as its state. It returns all the hidden states.
template <Dimension Time, class In, class Hidden, class T, AnyValue X, AnyValue State>
constexpr auto lstm(const Lstm<In, Hidden, T>& w, X x, const std::tuple<State, State>& first,
                    Direction direction = Direction::forward,
                    detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  const auto step = [&](auto input, const std::tuple<State, State>& state) {
    const auto [hidden, cell] = state;
    const auto gates =
        input + contract<Previous<Hidden>>(rename<Hidden, Previous<Hidden>>(hidden), w.weight_hh);
    const auto kept = sigmoid(take<LstmGate>(gates, 1)) * cell;
    const auto entering = sigmoid(take<LstmGate>(gates, 0));
    const State next_cell = kept + entering * tanh(take<LstmGate>(gates, 2));
    const auto shown = sigmoid(take<LstmGate>(gates, 3));
    const State next = shown * tanh(next_cell);
    return std::pair(std::tuple(next, next_cell), next);
  };
  return scan<Time>(contract<In>(x, w.weight_ih) + (w.bias_ih + w.bias_hh), first, step, direction);
}

}  // namespace tgraph
