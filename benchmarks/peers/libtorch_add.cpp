// The plain call of eager_call.cpp, in PyTorch's C++ API.
#include <ATen/core/Tensor.h>
#include <ATen/ops/add.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>

#include "../job.hpp"

namespace {

json add(const json& job) {
  const c10::InferenceMode no_autograd;
  const at::Tensor a = at::tensor({1.0F, 2.0F, 3.0F, 4.0F}), b = at::tensor({10.0F, 20.0F, 30.0F, 40.0F});
  const bool into = job.at("into");
  at::Tensor out = into ? at::zeros({4}) : at::add(a, b);
  const auto times = into
                         ? time_steps(job, [&] { at::add_out(out, a, b); })
                         : time_steps(job, [&] { benchmark::DoNotOptimize(at::add(a, b).const_data_ptr()); });
  return {{"ms", times}, {"values", {{"sum", std::span(out.const_data_ptr<float>(), 4)}}}};
}

}  // namespace

int main() { return serve({{"add", add}}); }
