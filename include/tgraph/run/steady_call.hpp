// From the second pass of a scan on, a node's call differs only in addresses, which move by equal steps. With
// small tensors, moving them costs far less than describing the call again.
#pragma once

#include <tgraph/lower/registry.hpp>

namespace tgraph::detail {

class SteadyCall {
 public:
  /// The first pass that does without a description.
  static constexpr Index first_pass = 3;

  /// Takes note of the calls of the passes before that, in order.
  void learn(const Call& call, const Kernel& kernel) {
    for (int i = 0; i < max_streams; ++i) in_[i] = address(call.nest.in[i]) - address(call_.nest.in[i]);
    out_ = address(call.nest.out) - address(call_.nest.out);
    call_ = call;
    kernel_ = &kernel;
  }

  void run_next() {
    Nest& nest = call_.nest;
    for (int i = 0; i < max_streams; ++i) nest.in[i] = static_cast<const std::byte*>(nest.in[i]) + in_[i];
    nest.out = static_cast<std::byte*>(nest.out) + out_;
    kernel_->run(call_);
  }

 private:
  static std::intptr_t address(const void* data) { return reinterpret_cast<std::intptr_t>(data); }

  Call call_;
  const Kernel* kernel_ = nullptr;
  std::intptr_t in_[max_streams] = {}, out_ = 0;  // in bytes
};

}  // namespace tgraph::detail
