// What cuDNN's manual says of scaled dot-product attention, for the simulated GPU.
#pragma once

#include <cmath>
#include <cstring>
#include <tgraph/core/error.hpp>
#include <tgraph/cuda/fused_attention.hpp>
#include <tgraph/cuda/thread.hpp>
#include <vector>

namespace support {

class SimulatedCudnn {
  using Index = tgraph::Index;
  using Call = tgraph::detail::cuda::FusedAttention;
  using Port = Call::Port;

 public:
  explicit SimulatedCudnn(const Call& call) : call_(call), form_(call.form) {
    const auto is_aligned = [](const void* data, Index to) {
      return reinterpret_cast<std::intptr_t>(data) % to == 0;
    };
    bool is_valid = form_.features % 8 == 0 && form_.values % 8 == 0 && is_aligned(call.workspace, 16) &&
                    is_aligned(call.statistics, 16) && (!form_.is_causal || form_.queries <= form_.keys);
    for (int number = 0; number <= (form_.is_backward ? Port::dv : Port::out); ++number) {
      const auto port = static_cast<Port>(number);
      if (port == Port::bias && !form_.has_bias) continue;
      const auto steps_well = [&](Index size, Index stride) {
        return size == 1 || (stride % 8 == 0 && stride >= (port == Port::bias ? 0 : 1));
      };
      const auto [batch, head, row] = form_.strides[port];
      is_valid = is_valid && call.data[port] != nullptr && is_aligned(call.data[port], 16) &&
                 steps_well(form_.batch, batch) && steps_well(form_.heads, head) &&
                 steps_well(form_.rows(port), row);
    }
    if (!is_valid) tgraph::detail::fail("cuDNN would refuse these sizes, strides or addresses.");
  }

  /// As on sm_80, which has no backward pass for wider heads.
  [[nodiscard]] bool has_plan() const {
    return !form_.is_backward || std::max(form_.features, form_.values) <= 128;
  }

  void run() const {
    const Index items = form_.batch * form_.heads;
    // It may write there at any time.
    std::memset(call_.workspace, 0xFF, static_cast<std::size_t>(form_.workspace_for(items)));
    if (form_.is_backward)
      std::memset(call_.statistics, 0xFF, static_cast<std::size_t>(4 * items * form_.queries));
    for (Index item = 0; item < items; ++item) run(item);
  }

 private:
  struct Matrix {
    Index rows, columns;
    std::vector<float> values = std::vector<float>(static_cast<std::size_t>(rows * columns));

    float& operator()(Index i, Index j) { return values[static_cast<std::size_t>(i * columns + j)]; }
    void for_each(const auto& visit) {
      for (Index i = 0; i < rows * columns; ++i)
        visit(i / columns, i % columns, values[static_cast<std::size_t>(i)]);
    }
    Matrix transposed() {
      Matrix result{columns, rows};
      for_each([&](Index i, Index j, float x) { result(j, i) = x; });
      return result;
    }
    Matrix times(Matrix other, float scale = 1) {
      Matrix result{rows, other.columns};
      result.for_each([&](Index i, Index j, float& sum) {
        for (Index k = 0; k < columns; ++k) sum += scale * (*this)(i, k) * other(k, j);
      });
      return result;
    }
  };

  [[nodiscard]] Index at(Port port, Index item, Index i, Index j) const {
    const auto [batch, head, row] = form_.strides[port];
    return item / form_.heads * batch + item % form_.heads * head + i * row + j;
  }

  [[nodiscard]] Matrix read(Port port, Index item) const {
    Matrix matrix{form_.rows(port), form_.columns(port)};
    matrix.for_each([&](Index i, Index j, float& x) {
      x = tgraph::detail::cuda::load<float>(call_.data[port], form_.type, at(port, item, i, j));
    });
    return matrix;
  }

  void write(Port port, Index item, Matrix matrix) const {
    matrix.for_each([&](Index i, Index j, float x) {
      tgraph::detail::cuda::store<float>(call_.data[port], form_.type, at(port, item, i, j), x, false);
    });
  }

  /// Tensor cores take their operands in 16 bits.
  [[nodiscard]] Matrix rounded(Matrix matrix) const {
    for (float& x : matrix.values)
      x = form_.type == tgraph::DType::bf16 ? float{tgraph::bf16(x)} : float{tgraph::f16(x)};
    return matrix;
  }

  void run(Index item) const {
    const float scale = 1 / std::sqrt(static_cast<float>(form_.features));
    Matrix weights = read(Port::q, item).times(read(Port::k, item).transposed(), scale);
    Matrix bias = form_.has_bias ? read(Port::bias, item) : Matrix{form_.queries, form_.keys};
    Matrix tops{form_.queries, 1}, totals = tops;
    weights.for_each([&](Index i, Index j, float x) { tops(i, 0) = j == 0 ? x : std::max(x, tops(i, 0)); });
    weights.for_each([&](Index i, Index j, float& x) {
      x = form_.is_causal && j > i + form_.keys - form_.queries ? 0 : std::exp(x + bias(i, j) - tops(i, 0));
      totals(i, 0) += x;
    });
    weights.for_each([&](Index i, Index, float& x) { x = x == 0 ? 0 : x / totals(i, 0); });
    weights = rounded(weights);
    write(Port::out, item, weights.times(read(Port::v, item)));
    if (!form_.is_backward) return;
    Matrix grad = read(Port::grad, item), means{form_.queries, 1};
    read(Port::out, item).for_each([&](Index i, Index j, float x) { means(i, 0) += x * grad(i, j); });
    Matrix slopes = grad.times(read(Port::v, item).transposed());
    slopes.for_each([&](Index i, Index j, float& x) { x = weights(i, j) * (x - means(i, 0)); });
    slopes = rounded(slopes);
    write(Port::dq, item, slopes.times(read(Port::k, item), scale));
    write(Port::dk, item, slopes.transposed().times(read(Port::q, item), scale));
    write(Port::dv, item, weights.transposed().times(grad));
  }

  Call call_;
  Call::Form form_;
};

}  // namespace support
