// PyTorch's C++ API as a contender in eager_call.py, which builds it. It prints what eager_call.cpp does.
#include <ATen/core/Tensor.h>
#include <ATen/ops/add.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <span>

#include "../nanoseconds.hpp"

int main() {
  const c10::InferenceMode no_autograd;
  nlohmann::json result;
  const at::Tensor a = at::tensor({1.0F, 2.0F, 3.0F, 4.0F}), b = at::tensor({10.0F, 20.0F, 30.0F, 40.0F});
  at::Tensor out = at::zeros({4});
  result["into"] = nanoseconds([&] { at::add_out(out, a, b); });
  result["new"] = nanoseconds([&] { benchmark::DoNotOptimize(at::add(a, b).const_data_ptr()); });
  result["sum"] = std::span(out.const_data_ptr<float>(), 4);
  const at::Tensor made = at::add(a, b);
  result["new sum"] = std::span(made.const_data_ptr<float>(), 4);
  std::cout << result << '\n';
}
