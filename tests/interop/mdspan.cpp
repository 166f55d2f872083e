// Views to and from std::mdspan. `scripts/check-headers libc++` runs it, as C++23.
#include <tgraph/tensor/tensor.hpp>

int main() {
  using Matrix = tgraph::TensorView<const float, tgraph::Dim<"row">, tgraph::Dim<"column", 3>>;
  float values[] = {0, 1, 2, 3, 4, 5};
  const Matrix view = std::mdspan(&values[0], 2, 3);
  const auto back = view.to_mdspan();
  return &view(1, 2) == &values[5] && back.extent(0) == 2 && &back[1, 0] == &values[3] ? 0 : 1;
}
