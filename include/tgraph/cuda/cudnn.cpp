// tgraph::cudnn: attention through cuDNN's frontend.
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <cmath>
#include <map>
#include <tgraph/core/error.hpp>
#include <tgraph/cuda/cudnn.hpp>

namespace tgraph::detail::cuda {
namespace {

namespace frontend = cudnn_frontend;
using Form = FusedAttention::Form;
using Port = FusedAttention::Port;
using Plan = std::shared_ptr<frontend::graph::Graph>;
using Tensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

/// Of a port, or of the statistics after them. The frontend numbers its own tensors from 1.
constexpr std::int64_t number_of(int port) { return (std::int64_t{1} << 20) + port; }

void check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail("tgraph::cuda: ", call, " failed: ", cudnnGetErrorString(status), ".");
}

void check(frontend::error_t status, const char* what) {
  if (status.is_bad()) fail("tgraph::cuda: cuDNN could not ", what, ": ", status.get_message());
}

void describe(frontend::graph::Tensor_attributes& tensor, const Form& form, Port port) {
  const auto [batch, head, row] = form.strides[port];
  std::vector<std::int64_t> sizes = {form.batch, form.heads, form.rows(port), form.columns(port)};
  std::vector<std::int64_t> strides = {batch, head, row, 1};
  // cuDNN looks at the stride of a dimension with one index too.
  std::int64_t span = round_up(sizes[3], 8);
  for (const std::size_t d : {2U, 1U, 0U}) {
    if (strides[d] == 0 || sizes[d] == 1) {
      sizes[d] = 1;
      strides[d] = span;
    }
    span = std::max(span, sizes[d] * strides[d]);
  }
  tensor.set_uid(number_of(port)).set_dim(sizes).set_stride(strides);
}

void describe_statistics(frontend::graph::Tensor_attributes& tensor, const Form& form) {
  tensor.set_uid(number_of(Port::ports)).set_data_type(frontend::DataType_t::FLOAT);
  tensor.set_dim({form.batch, form.heads, form.queries, 1});
  tensor.set_stride({form.heads * form.queries, form.queries, 1, 1});
}

/// Of one of the two passes.
Plan graph_of(const Form& form, bool is_backward) {
  auto graph = std::make_shared<frontend::graph::Graph>();
  graph
      ->set_io_data_type(form.type == DType::bf16 ? frontend::DataType_t::BFLOAT16
                                                  : frontend::DataType_t::HALF)
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT);
  const auto input = [&](Port port) {
    frontend::graph::Tensor_attributes tensor;
    describe(tensor, form, port);
    return graph->tensor(tensor);
  };
  const auto output = [&](const Tensor& tensor, Port port) {
    describe(tensor->set_output(true), form, port);
  };
  const auto with_mask = [&](auto settings) {
    settings.set_attn_scale(1 / std::sqrt(static_cast<float>(form.features)));
    if (form.has_bias) settings.set_bias(input(Port::bias));
    if (form.is_causal && form.queries == form.keys) settings.set_causal_mask(true);
    if (form.is_causal && form.queries != form.keys) settings.set_causal_mask_bottom_right(true);
    return settings;
  };
  const Tensor q = input(Port::q), k = input(Port::k), v = input(Port::v);
  if (!is_backward) {
    const auto [out, statistics] = graph->sdpa(
        q, k, v, with_mask(frontend::graph::SDPA_attributes().set_generate_stats(form.is_backward)));
    output(out, Port::out);
    if (form.is_backward) describe_statistics(statistics->set_output(true), form);
    return graph;
  }
  frontend::graph::Tensor_attributes statistics;
  describe_statistics(statistics, form);
  const auto [dq, dk, dv] = graph->sdpa_backward(
      q, k, v, input(Port::out), input(Port::grad), graph->tensor(statistics),
      with_mask(frontend::graph::SDPA_backward_attributes().set_deterministic_algorithm(true)));
  output(dq, Port::dq);
  output(dk, Port::dk);
  output(dv, Port::dv);
  return graph;
}

}  // namespace

class Cudnn::Plans {
 public:
  Plans() { check(cudnnCreate(&handle_), "cudnnCreate"); }
  Plans(const Plans&) = delete;
  Plans& operator=(const Plans&) = delete;
  ~Plans() {
    known_.clear();
    static_cast<void>(cudnnDestroy(handle_));
  }

  bool attend(const FusedAttention& attention, cudaStream_t stream) {
    check(cudnnSetStream(handle_, stream), "cudnnSetStream");
    auto found = known_.find(attention.form);
    if (found == known_.end()) found = known_.emplace(attention.form, plans_for(attention.form)).first;
    for (const Plan& plan : found->second) {
      // Anew for each plan, which adds its own.
      std::unordered_map<std::int64_t, void*> tensors = {{number_of(Port::ports), attention.statistics}};
      for (std::uint8_t port = 0; port < Port::ports; ++port) tensors[number_of(port)] = attention.data[port];
      check(plan->execute(handle_, tensors, attention.workspace), "run attention");
    }
    return !found->second.empty();
  }

 private:
  /// One for each pass, or none.
  [[nodiscard]] std::vector<Plan> plans_for(const Form& form) const {
    std::vector<Plan> plans = {graph_of(form, false)};
    if (form.is_backward) plans.push_back(graph_of(form, true));
    const Index room = form.workspace_for(form.batch * form.heads);
    for (const Plan& plan : plans) {
      frontend::error_t status = plan->validate();
      if (status.is_good()) status = plan->build_operation_graph(handle_);
      if (status.is_good()) status = plan->create_execution_plans({frontend::HeurMode_t::A});
      if (status.is_good()) status = plan->deselect_workspace_greater_than(room).check_support();
      if (status.is_good()) status = plan->build_plans();
      if (status.is_bad() || plan->get_workspace_size() > room) return {};
    }
    return plans;
  }

  cudnnHandle_t handle_ = nullptr;
  std::map<Form, std::vector<Plan>> known_;
};

bool Cudnn::attend(const FusedAttention& attention, cudaStream_t stream) {
  if (plans_ == nullptr) plans_ = std::make_shared<Plans>();
  return plans_->attend(attention, stream);
}

}  // namespace tgraph::detail::cuda
