// The file that trains.
#include "model.hpp"

void take_a_step(tgraph::Weights<Line>& weights, const tgraph::Tensor<float, Row>& x) {
  tgraph::bind<loss>(weights, tgraph::Sgd{.lr = 0.25}).step(x);
}
