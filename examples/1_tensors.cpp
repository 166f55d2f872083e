// A function of tensors with named dimensions, bound to their sizes and run.
#include <iostream>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};           // its size comes at bind
struct Column : tg::Dim<"column", 3> {};  // its size is static

// Operands align by name, so the sums broadcast along the columns.
constexpr Value<f32, Row, Column> shares(Value<f32, Row, Column> counts) {
  return counts / tg::sum<Column>(counts);
}

int main() {
  auto program = tg::bind<shares>({.sizes = {tg::size<Row>(100)}});  // up to 100 rows
  const tg::Tensor<f32, Row, Column> counts({2, 3}, {1, 1, 2, 0, 3, 1});
  std::cout << program(counts) << '\n';
}
