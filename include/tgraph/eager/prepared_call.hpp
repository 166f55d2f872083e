// An op object's call for one signature: sizes inferred, kernels chosen, and scratch measured.
#pragma once

#include <tgraph/bind/runner.hpp>
#include <tgraph/custom/kernel_state.hpp>
#include <tgraph/eager/dist_tensor.hpp>
#include <tgraph/lower/fold.hpp>

namespace tgraph::detail {

/// What all the plans of one owner share.
struct EagerSetting {
  Device device = Device::cpu;
  Communicator* ranks = nullptr;
  Executor* executor = nullptr;

  [[nodiscard]] int rank() const { return ranks == nullptr ? 0 : ranks->rank(); }
};

/// The memory of one run.
struct Slots {
  std::byte* const* arguments = nullptr;  // the inputs', then the output's, then the scratch
  const std::uint64_t* stamps = nullptr;  // of the inputs, if any is a weight
  KernelStates* states = nullptr;
  Index place = 0;  // tells this run's calls from others that keep state in `states`
};

/// What an argument's type says. Arguments of one type point to one of these.
struct TensorKind {
  DType dtype;
  InlineVector<DimSpec, max_rank> dims;
};

template <class T, class... Ds>
inline constexpr TensorKind tensor_kind{dtype_of<T>, {Ds::spec...}};

/// An argument, for the length of a call.
struct Passed {
  const TensorKind* kind = nullptr;
  const Index* sizes = nullptr;  // of this rank's piece
  const std::shared_ptr<const Sharding>* sharding = nullptr;
  std::byte* data = nullptr;
  Index bytes = 0;

  [[nodiscard]] Extents extents() const {
    return to_extents({sizes, static_cast<std::size_t>(kind->dims.size())});
  }
  /// Those of the whole.
  [[nodiscard]] Extents global() const { return sharding == nullptr ? extents() : (*sharding)->global; }
  [[nodiscard]] RawView layout() const { return dense_view(nullptr, kind->dtype, extents()); }
};

struct Request {
  const Options& options;
  const EagerSetting& setting;
  const SettingValues& attributes;
  std::span<const Passed> inputs;
  const Passed* output;  // null if the call makes its own

  [[nodiscard]] std::vector<const Passed*> arguments() const {
    std::vector<const Passed*> all;
    for (const Passed& input : inputs) all.push_back(&input);
    if (output != nullptr) all.push_back(output);
    return all;
  }
};

/// Gives a result its memory.
struct Allocator {
  std::byte* (*resize)(void* owner, const Extents&) = nullptr;
  void* owner = nullptr;
};

class PreparedCall {
 public:
  PreparedCall(const PreparedCall&) = delete;
  PreparedCall& operator=(const PreparedCall&) = delete;
  virtual ~PreparedCall() = default;

  /// Readies the ranks for it. Collective.
  virtual void connect() const {}
  virtual void run(const Slots& slots, Allocator allocator) = 0;

  // Of the result. The sizes are this rank's, and -1 where the kernel decides.
  Extents sizes;
  std::shared_ptr<const Sharding> sharding;
  Index scratch_bytes = 0;

  /// Two arguments, by their slots, that may share memory only if they are the very same.
  struct Restriction {
    std::size_t written, other;
    bool allows_same;
  };
  std::vector<Restriction> restrictions;

 protected:
  PreparedCall() = default;
};

/// Of a function, or of an op that can be a node. `graph` is as it was recorded.
TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare_graph_call(Graph graph, Kernels kernels,
                                                              const Request& request);

/// Of a custom op that cannot be a node. `result` is null for one with no output.
TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare_direct_call(const CustomInfo& op, DType result_type,
                                                               const TensorKind* result, bool kernel_sizes,
                                                               const Request& request);

}  // namespace tgraph::detail
