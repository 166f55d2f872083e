// What the runtime needs of a device with memory of its own. No CUDA header is needed to hold or use one.
#pragma once

#include <any>
#include <functional>
#include <optional>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/device/decoding.hpp>
#include <tgraph/lower/registry.hpp>
#include <tgraph/optim/outcome.hpp>
#include <tgraph/optim/segment.hpp>

namespace tgraph {
namespace detail {

/// A look-up that was out of range.
struct Fault {
  i64 index = 0;
  i64 size = 0;
};

/// What changes from one step of a sweep to the next.
struct SweepStep {
  const std::any* rule = nullptr;
  double rate_scale = 1;
  Index step = 1;
  StepSoFar so_far = {};
  double clip = 0;
};

/// Segments in the device's memory, and the passes over them. All but `set_step` are queued.
class DeviceSegments {
 public:
  virtual ~DeviceSegments() = default;
  virtual void square_norm(double* out) = 0;
  virtual void reconcile() = 0;

  // The rest need the rule that it was made for.

  /// Before each run, recorded or not.
  virtual void set_step(const SweepStep& step) = 0;
  /// For a layerwise rule. Returns two sums of squares for each tensor, which `update` reads.
  virtual double* measure(const BatchOutcome& outcome) = 0;
  /// Does nothing if the step is to be skipped, or the queue has a fault.
  virtual void update(const BatchOutcome& outcome) = 0;
};

class Backend;

/// Work that runs in order. Nothing waits for it unless its name says so.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Before each run, recorded or not: the key of its random numbers, and the loss's weight.
  virtual void set_step(std::uint64_t key, double seed) = 0;
  /// These two enclose a run.
  virtual void open() = 0;
  virtual void close() = 0;
  virtual void wait() = 0;
  /// After `wait`.
  [[nodiscard]] virtual std::optional<Fault> fault() const = 0;
  /// One i64 on the device: not 0 once the run has a fault.
  [[nodiscard]] virtual void* fault_flag() = 0;

  /// Returns a function that queues the same work again. It has not been queued yet.
  virtual std::function<void()> record(const std::function<void()>& work) = 0;

  /// Between the device's memory and pinned memory, either way.
  virtual void transfer(void* to, const void* from, Index bytes) = 0;
  /// The maps and reductions up to the next call are a chain with this many dimensions, unless that is 0.
  /// Those are the first loops of their nests, and none of them touches what another writes for another row.
  virtual void group(int rank) = 0;
  virtual void copy(const Nest& nest, DType dtype) = 0;
  /// With no value, the loss's weight.
  virtual void fill(const Nest& nest, DType dtype, std::optional<double> value) = 0;
  /// Folds `share` into `total`. For a mean, it divides `total` by `ranks` instead.
  virtual void combine(void* total, const void* share, Index count, DType dtype, Reduction reduction,
                       int ranks) = 0;

  virtual void top_k(const LineSet& lines, DType dtype, const Ranking& kept) = 0;
  /// `scratch` has an f32 for each logit, unless the temperature is 0.
  virtual void sample(const LineSet& lines, const Sampling& how, std::byte* scratch) = 0;
  /// Copies f32 from in[0] to the result, further on by `pitch` times the i64 of in[1]. Where that is
  /// negative, it copies nothing.
  virtual void put_rows(const Nest& nest, Index pitch) = 0;
  /// Attention in f32, whose mask holds each query's position as an i64. A query sees the key at its
  /// position, and `reach` keys before that.
  virtual void attend_back(const Nest& nest, Index reach) = 0;

  /// `rule` is null for segments that are not updated. `uncounted` are the tensors that `measure` gives 0
  /// for.
  virtual std::unique_ptr<DeviceSegments> prepare(const Segments& segments, const std::any* rule,
                                                  std::size_t tensors, std::span<const int> uncounted) = 0;

  /// The `cudaStream_t`, with all work so far on it.
  [[nodiscard]] virtual void* stream() = 0;
  [[nodiscard]] virtual Backend& backend() = 0;

  /// `ranks` put their collectives on this queue.
  void set_ranks(Communicator* ranks) { ranks_ = ranks; }
  /// Unlike `wait`, it also ends if one of those fails.
  void wait_with_collectives() {
    if (ranks_ != nullptr) ranks_->wait_on(stream());
    wait();
  }

 private:
  Communicator* ranks_ = nullptr;
};

/// What the library needs of an Accelerator.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual Kernels kernels() const = 0;
  /// Zeros, on the device or pinned on the host. `purpose` names it in an error.
  virtual std::shared_ptr<void> allocate(Index bytes, bool pinned, std::string_view purpose) = 0;
  /// Between the device's memory and any of the host's, either way. It waits.
  virtual void transfer(void* to, const void* from, Index bytes) = 0;
  virtual std::unique_ptr<Queue> make_queue() = 0;
};

}  // namespace detail

/// A GPU. Get one from `cuda::open`, and give it to `weights_for` and `bind` in the options. Only the library
/// derives from it.
class Accelerator : public detail::Backend {
 public:
  [[nodiscard]] virtual std::string name() const = 0;
};

}  // namespace tgraph
