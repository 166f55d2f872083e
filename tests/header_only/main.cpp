// The file that evaluates. A step halves the distance to x, so the loss falls from 20 to 5.
#include <cstdio>

#include "model.hpp"

int main() try {
  const tgraph::Tensor<float, Row> x({2}, {2, 4});
  tgraph::Weights<Line> weights;
  auto program = tgraph::bind<loss>(weights);
  const float before = program(x)();
  take_a_step(weights, x);
  return before == 20 && program(x)() == 5 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
