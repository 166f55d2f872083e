// The one kernel mechanism. An op has candidates; the device and the element types narrow them down before
// any call, and predicates and priorities settle the rest.
#pragma once

#include <memory>
#include <span>
#include <tgraph/core/attention.hpp>
#include <tgraph/core/device.hpp>
#include <tgraph/core/strip.hpp>
#include <tgraph/graph/op.hpp>

namespace tgraph {

class StateSource;

namespace detail {

class Epilogue;
class Executor;
struct NamedCall;
struct PointwiseFunctions;
class Queue;

struct Call {
  Nest nest;
  NamedCall* named = nullptr;             // instead of the nest, for an op that names its tensors
  Attributes attrs = {};                  // of its node
  int indexed = none;                     // as in its rule
  FoldedLoops folded = {};                // of a fold
  std::span<const RawView> results = {};  // of an op with several; with no data where one is skipped
  double value = 0;                       // of a constant or a fold's border, or the rate of an op that drops
  i64 integer = 0;                        // of a constant that is not floating
  std::uint64_t key = 0;                  // of the node's random stream in this step
  int stream = 0;                         // the number of that stream
  Executor* executor = nullptr;
  Queue* queue = nullptr;  // on an accelerator
  std::byte* scratch = nullptr;
  Index scratch_bytes = 0;
  void* state = nullptr;
  Epilogue* epilogue = nullptr;  // that a product may take
  Index notes[6] = {};           // that the kernel's `prepare` has left

  template <class T>
  [[nodiscard]] T constant() const {
    return std::floating_point<T> ? static_cast<T>(value) : static_cast<T>(integer);
  }
};

inline AttentionProblem attention_of(const Call& call) {
  return {call.nest, call.results, call.value, call.attrs.as<Dropping>().addend};
}

/// What the types say of a call. Nodes that agree in it share one instantiation.
struct KernelKey {
  std::uint64_t op = 0;
  DType out = DType::f32;
  DType in = DType::f32;  // of operand 0; the result's if there is none
  friend constexpr bool operator==(KernelKey, KernelKey) = default;
};

/// The optional functions are null if the kernel lacks them.
struct Kernel {
  using Run = void (*)(const Call&);

  KernelKey key;
  Run run = nullptr;
  /// Reads only sizes and which strides are 0, and is enough for smaller sizes too.
  Index (*scratch)(const Call&, int workers) = nullptr;
  std::string_view name = "strided";
  Device device = Device::cpu;
  int priority = 0;
  /// Why it cannot take the call, or nothing. Reads no elements.
  std::string_view (*refuses)(const Call&) = nullptr;
  std::shared_ptr<void> (*make_state)(StateSource&) = nullptr;
  bool changes_state = false;     // so the state cannot be shared, or dropped and made again
  bool takes_addend = false;      // a product that can add in[2] to its result
  bool in_place = false;          // the result may be the very memory of an operand
  StripFunction strip = nullptr;  // of a reduction: the same along rows, as a stage of a chain
  /// For a call that will come again with only other addresses: returns what may stand in for `run`.
  Run (*prepare)(Call&) = nullptr;
};

/// One input of a custom op.
struct InputInfo {
  std::string_view name;
  InlineVector<DimSpec, max_rank> dims;
  bool is_mutable = false;
  bool is_variadic = false;
};

/// One result of a custom op. The only one has no name.
struct OutputInfo {
  std::string_view name;
  InlineVector<DimSpec, max_rank> dims;
};

/// What a custom op's type declares.
struct CustomInfo {
  std::string_view name;
  std::span<const InputInfo> inputs;
  std::span<const OutputInfo> outputs;
  std::span<const std::string_view> attributes;
  std::span<const std::uint64_t> whole;  // the keys of the dimensions that its kernels need all of
  // If it is made from a scalar function. Sanitizers keep a constant from being compared with null.
  bool is_pointwise = false;
  const PointwiseFunctions* pointwise = nullptr;

  /// A variadic input is the last, and takes all the arguments that remain.
  [[nodiscard]] constexpr const InputInfo& input_at(std::size_t argument) const {
    return inputs[std::min(argument, inputs.size() - 1)];
  }
};

constexpr bool is_pointwise(const OpInfo& op) { return op.is_named && op.custom->is_pointwise; }

constexpr KernelKey kernel_key(const NodeRecord* nodes, Id id) {
  const NodeRecord& node = nodes[id];
  return {node.op->key, compute_type(node.dtype),
          compute_type(node.in.empty() ? node.dtype : nodes[node.in[0]].dtype)};
}

/// The kernels of one op, and what is known of a call before it is made.
class Candidates {
 public:
  Candidates() = default;

  /// `all` has each op's kernels next to each other. Throws if the device and the types rule them all out.
  Candidates(Kernels all, std::string_view op, KernelKey key, Device device)
      : op_(op), key_(key), device_(device), takes_addend_(true) {
    const auto is_ours = [&](const Kernel& kernel) { return kernel.key.op == key.op; };
    const auto first = std::ranges::find_if(all, is_ours);
    kernels_ = {first, std::find_if_not(first, all.end(), is_ours)};
    const auto count =
        std::ranges::count_if(kernels_, [&](const Kernel& kernel) { return is_possible(kernel); });
    if (count == 0) refuse(nullptr);
    for (const Kernel& kernel : kernels_) {
      if (is_possible(kernel) && count == 1 && kernel.refuses == nullptr) decided_ = &kernel;
      takes_addend_ = takes_addend_ && (!is_possible(kernel) || kernel.takes_addend);
      needs_scratch_ = needs_scratch_ || (is_possible(kernel) && kernel.scratch != nullptr);
    }
  }

  /// Of a node with a kernel. An op that the device's `table` lacks brings its own.
  Candidates(Kernels table, const Graph& graph, Id id, Device device)
      : Candidates(is_listed(table, *graph[id].op) ? table : graph[id].op->kernels(), graph[id].op->name,
                   kernel_key(graph.nodes.begin(), id), device) {}

  [[nodiscard]] constexpr bool takes_addend() const { return takes_addend_; }
  [[nodiscard]] StripFunction strip() const { return decided_ == nullptr ? nullptr : decided_->strip; }
  /// Whether they are in `table`.
  [[nodiscard]] bool are_from(Kernels table) const {
    return !std::less{}(kernels_.data(), table.data()) &&
           std::less{}(kernels_.data(), table.data() + table.size());
  }
  [[nodiscard]] constexpr bool needs_scratch() const { return needs_scratch_; }

  /// Enough for whichever is chosen.
  [[nodiscard]] Index scratch_bytes(const Call& call, int workers) const {
    Index most = 0;
    for (const Kernel& kernel : kernels_) {
      if (is_possible(kernel) && kernel.scratch != nullptr)
        most = std::max(most, kernel.scratch(call, workers));
    }
    return round_up(most, alignment);
  }

  /// The one of the highest priority that takes the call.
  [[nodiscard]] const Kernel& choose(const Call& call) const {
    if (decided_ != nullptr) return *decided_;
    const Kernel* best = nullptr;
    bool is_tied = false;
    for (const Kernel& kernel : kernels_) {
      if (!is_possible(kernel) || (best != nullptr && kernel.priority < best->priority)) continue;
      if (kernel.refuses != nullptr && !kernel.refuses(call).empty()) continue;
      is_tied = best != nullptr && kernel.priority == best->priority;
      best = &kernel;
    }
    if (best == nullptr || is_tied) refuse(&call, is_tied);
    return *best;
  }

 private:
  static bool is_listed(Kernels table, const OpInfo& op) {
    return !op.has_own_kernels || std::ranges::any_of(table, [&](const Kernel& kernel) {
      return kernel.key.op == op.key && kernel.name == "pointwise";
    });
  }

  [[nodiscard]] bool is_possible(const Kernel& kernel) const {
    return kernel.key == key_ && kernel.device == device_;
  }

  [[noreturn]] void refuse(const Call* call, bool is_tied = false) const {
    const auto types = [](KernelKey key) {
      return text(name_of(key.in), key.in == key.out ? "" : text(" to ", name_of(key.out)));
    };
    std::string reasons;
    for (const Kernel& kernel : kernels_) {
      const bool asks = is_possible(kernel) && kernel.refuses != nullptr;
      const std::string_view own = asks ? kernel.refuses(*call) : "";
      reasons += text("\n  ", kernel.name, ": ",
                      kernel.device != device_ ? text("it is for ", name_of(kernel.device))
                      : kernel.key != key_     ? text("it is for ", types(kernel.key))
                      : own.empty()            ? text("it fits, with priority ", kernel.priority)
                                               : std::string(own));
    }
    fail("tgraph: ", is_tied ? "several kernels of the same priority fit " : "no kernel fits ", op_, " of ",
         types(key_), " on ", name_of(device_), ". The candidates:", reasons.empty() ? " none" : reasons);
  }

  Kernels kernels_;
  std::string_view op_;
  KernelKey key_;
  Device device_ = Device::cpu;
  const Kernel* decided_ = nullptr;  // by the device and the types alone
  bool needs_scratch_ = false;
  bool takes_addend_ = false;  // whichever is chosen
};

}  // namespace detail
}  // namespace tgraph
