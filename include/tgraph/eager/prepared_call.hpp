// An op object's call for one signature: sizes inferred, kernels chosen, and scratch measured.
#pragma once

#include <tgraph/bind/runner.hpp>
#include <tgraph/custom/op_contract.hpp>
#include <tgraph/eager/dist_tensor.hpp>
#include <tgraph/lower/fold.hpp>

namespace tgraph::detail {

/// What all the plans of one owner share.
struct EagerSetting {
  Device device = Device::cpu;
  Communicator* ranks = nullptr;
  Executor* executor = nullptr;
  KernelStates* states = nullptr;
  bool is_alone = false;  // the other ranks need not make the call

  [[nodiscard]] int rank() const { return ranks == nullptr ? 0 : ranks->rank(); }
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
  std::span<const Passed> outputs;  // none if the call makes its own

  [[nodiscard]] std::vector<const Passed*> arguments() const {
    std::vector<const Passed*> all;
    for (const Passed& input : inputs) all.push_back(&input);
    for (const Passed& output : outputs) all.push_back(&output);
    return all;
  }
};

class PreparedCall {
 public:
  PreparedCall(const PreparedCall&) = delete;
  PreparedCall& operator=(const PreparedCall&) = delete;
  virtual ~PreparedCall() = default;

  /// Readies the ranks for it. Collective.
  virtual void connect() const = 0;
  /// The allocator is for a kernel that sizes its output. `number` counts its owner's calls, for random
  /// values.
  virtual void run(Allocator allocator, std::uint64_t number) = 0;

  /// What a run reads: the addresses of the inputs, the outputs and the scratch, in that order.
  std::byte** addresses = nullptr;
  Index scratch_bytes = 0;

  struct Output {
    Extents sizes;  // this rank's, and -1 where the kernel decides
    std::shared_ptr<const Sharding> sharding;
  };
  std::vector<Output> outputs;

  /// Two arguments, by their places in `addresses`, that may share memory only if they are the very same.
  struct Restriction {
    std::size_t written, other;
    bool allows_same;
  };
  std::vector<Restriction> restrictions;

 protected:
  PreparedCall() = default;
};

/// Of a function, whose `graph` is as it was recorded.
TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare_function(Graph graph, Kernels kernels,
                                                            const Request& request);

/// What the types of a call say of a custom op.
struct TypedOp {
  const OpInfo* op;
  OpAttributes attributes;
  DType element;
  std::span<const TensorKind* const> outputs;
  bool kernel_sizes;
};

TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare_op(const TypedOp& typed, const Request& request);

}  // namespace tgraph::detail
