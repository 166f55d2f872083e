// Gradients through `repeat`. Only a compiled graph keeps the loop, so its gradients are compared with
// central differences of the same function run eagerly, which unrolls it.
#include "support/tensors.hpp"

namespace {

using namespace typed;

using Vector = Value<f64, Row>;

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Vector, gain), (tg::Stacked<Depth, Vector>, inner), (Vector, unused));
};

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Vector, start), (Vector, tied), (tg::Stacked<Layer, Block>, blocks));
};

// The carries swap places, one starts as a constant, one is only passed along, and one is an integer.
constexpr Value<f64> tuple_state(Net w, Vector x) {
  const Vector captured = w.tied * x;
  const auto body = [&](Block block, std::tuple<Vector, Vector, Vector, Value<i64>> state) {
    const auto [a, b, same, count] = state;
    return std::tuple{b, tg::tanh(a * block.gain + b * same + captured) * tg::cast<f64>(count), same,
                      count + 1};
  };
  const auto first = std::tuple{w.start, tg::full<f64, Row>(x, 0.5), w.tied, tg::full<i64>(x, 1)};
  const auto [a, b, same, count] = tg::repeat(w.blocks, first, body);
  return tg::sum(a * x + b * b);
}

// One stack is run twice, and `tied` is read at every depth.
constexpr Value<f64> nested(Net w, Vector x) {
  const auto outer = [&](Block block, Vector h) {
    const Vector scaled = h * block.gain;
    const auto inner = [&](Vector gain, Vector y) { return tg::tanh(y * gain + scaled) + w.tied; };
    return tg::repeat(block.inner, h, inner) * w.tied;
  };
  const auto plain = [](Block block, Vector h) { return h + block.gain; };
  return tg::sum(tg::repeat(w.blocks, tg::repeat(w.blocks, x, plain), outer) * w.tied);
}

// The squared norm of a gradient, so that its own gradient is a second derivative.
constexpr Value<f64> penalty(Net w, Vector x) {
  const Net g = tg::grad(nested(w, x), w);
  const auto square = [](Vector leaf, Vector total) { return total + leaf * leaf; };
  return tg::sum(tg::repeat(g.blocks, g.tied * g.tied + g.start, [&](Block block, Vector total) {
    return tg::repeat(block.inner, square(block.gain, total), square);
  }));
}

constexpr auto input_gradient(Net w, Vector x) { return tg::grad(tuple_state(w, x), x); }

tg::Weights<Net> sample_net(Index layers) {
  tg::Weights<Net> weights({tg::size<Row>(2), tg::size<Layer>(layers), tg::size<Depth>(2)});
  for (const std::string& name : weights.names()) weights.at<f64>(name).randomize(3, 0.7);
  return weights;
}

using Loss = Value<f64> (*)(Net, Vector);

double evaluate(Loss loss, const tg::Weights<Net>& weights, const Tensor<f64, Row>& x) {
  tg::Eager eager;
  return eager.read(loss(eager(weights), eager(x)))();
}

/// Of `at(point)`.
Numbers differences(Numbers point, const std::function<double(const Numbers&)>& at) {
  constexpr double step = 1e-6;
  Numbers slopes;
  for (double& coordinate : point) {
    const double center = coordinate;
    coordinate = center + step;
    const double above = at(point);
    coordinate = center - step;
    slopes.push_back((above - at(point)) / (2 * step));
    coordinate = center;
  }
  return slopes;
}

/// `stepped` has taken one step of SGD at rate 1, which subtracts the gradient.
void check_step(Loss loss, Index layers, const tg::Weights<Net>& stepped, const Tensor<f64, Row>& x) {
  for (const std::string& name : stepped.names()) {
    CAPTURE(layers, name);
    tg::Weights<Net> weights = sample_net(layers);
    const Numbers before = weights.at<f64>(name).values();
    Numbers gradient = stepped.at<f64>(name).values();
    std::ranges::transform(before, gradient, gradient.begin(), std::minus{});
    const Numbers expected = differences(before, [&](const Numbers& point) {
      weights.at<f64>(name).assign(point);
      return evaluate(loss, weights, x);
    });
    CHECK_THAT(gradient, Near(expected, 1e-7));
  }
}

template <Loss Function>
void check_training() {
  const auto x = sample<f64, Row>({2});
  for (const Index layers : {1, 2, 3}) {
    tg::Weights<Net> weights = sample_net(layers);
    const double expected = evaluate(Function, weights, x);
    CHECK_THAT(Numbers{tg::bind<Function>(weights, tg::Sgd{.lr = 1}).step(x).loss}, Near({expected}));
    check_step(Function, layers, weights, x);
  }
}

TEST_CASE("gradients pass through a tuple state with swapped carries") { check_training<tuple_state>(); }
TEST_CASE("gradients pass through nested repeats and tied weights") { check_training<nested>(); }
TEST_CASE("second derivatives pass through nested repeats") { check_training<penalty>(); }

TEST_CASE("a compiled model returns the gradient of an input that a repeat captures") {
  const tg::Weights<Net> weights = sample_net(3);
  const auto x = sample<f64, Row>({2});
  const Numbers expected = differences(numbers(x), [&](const Numbers& point) {
    return evaluate(tuple_state, weights, tg::TensorView<const f64, Row>({2}, point));
  });
  auto program = tg::bind<input_gradient>(weights);
  CHECK_THAT(numbers(program(x)), Near(expected, 1e-7));
}

TEST_CASE("grad takes a Stacked by itself") {
  const tg::Weights<Net> weights = sample_net(3);
  Eagerly e;
  const Net w = e.eager(weights);
  const auto add = [](Block block, Vector h) { return h + block.gain; };
  const auto g = tg::grad(tg::sum(tg::repeat(w.blocks, w.start, add)), w.blocks);
  CHECK(e.read(tg::repeat(g, w.start * 0, add)) == Numbers{3, 3});
}

}  // namespace
