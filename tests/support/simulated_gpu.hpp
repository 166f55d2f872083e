// A driver that runs the CUDA kernels' bodies on the CPU, over whole grids, so that all of the device's path
// is tested without one. It is strict where a GPU is: work runs only when it is waited for, the host faults
// if it touches the device's memory, shared memory starts dirty, and a recording may not wait.
#pragma once

#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <tgraph/cuda/gpu.hpp>

#include "simulation.hpp"

namespace support {

class SimulatedDriver {
  using Index = tgraph::Index;

 public:
  explicit SimulatedDriver(SimulationCounts* counts, Index memory) : counts_(counts), memory_(memory) {}

  [[nodiscard]] static std::string name() { return "a simulated GPU"; }

  [[nodiscard]] std::shared_ptr<void> allocate(Index bytes, bool pinned, std::string_view purpose) const {
    const auto size = static_cast<std::size_t>(bytes);
    if (pinned) return {std::calloc(size, 1), std::free};
    if (bytes > memory_)
      tgraph::detail::fail("tgraph::cuda: could not allocate ", bytes, " bytes for ", purpose, ".");
    const std::lock_guard lock(mutex());
    void* const data = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    blocks()[data] = size;
    return {data, [size](void* block) {
              const std::lock_guard guard(mutex());
              blocks().erase(block);
              munmap(block, size);
            }};
  }

  static void transfer(void* to, const void* from, Index bytes) {
    on_device([&] { std::memcpy(to, from, static_cast<std::size_t>(bytes)); });
  }

  class Stream {
   public:
    explicit Stream(const SimulatedDriver& driver) : counts_(*driver.counts_) {}

    /// For a custom kernel to `queue` its work on.
    [[nodiscard]] void* handle() { return this; }
    void queue(std::function<void()> work) { queued_.push_back(std::move(work)); }

    template <class Body>
    void launch(const Body& body, Index blocks) {
      ++counts_.launches;
      counts_.groups += int{std::same_as<Body, tgraph::detail::cuda::RowGroup>};
      queue([body, blocks] {
        const auto shared = std::make_unique<typename Body::Shared>();
        // From the last to the first, as are the threads of every other phase, so that a race shows.
        for (Block<Body::threads> block{blocks}; block.index-- > 0;) {
          std::memset(static_cast<void*>(shared.get()), 0xFF, sizeof *shared);
          body(block, *shared);
        }
      });
    }

    /// What cuBLAS's manual says of a column-major product.
    bool gemm(const tgraph::detail::cuda::Gemm& g) {
      using namespace tgraph::detail::cuda;
      if (g.a.ld < (g.a.is_transposed ? g.k : g.m) || g.b.ld < (g.b.is_transposed ? g.n : g.k) ||
          g.c.ld < g.m || g.c.is_transposed)
        tgraph::detail::fail("cuBLAS would refuse these leading dimensions.");
      if (g.workspace_bytes > 0 && reinterpret_cast<std::uintptr_t>(g.workspace) % 256 != 0)
        tgraph::detail::fail("cuBLAS would refuse this workspace's alignment.");
      if (reinterpret_cast<std::uintptr_t>(g.bias) % 16 != 0 || counts_.gemm_declines) return false;
      if (counts_.gemm_fails.exchange(false)) tgraph::detail::fail("cuBLAS failed.");
      ++counts_.gemms;
      counts_.biases += int{g.bias != nullptr};
      const auto multiply = [g]<class T>(T) {
        const auto at = [](const Gemm::Matrix& x, Index batch, Index i, Index j) {
          return batch * x.batch_stride + (x.is_transposed ? j + i * x.ld : i + j * x.ld);
        };
        for (Index point = 0; point < g.batch * g.m * g.n; ++point) {
          const Index batch = point / g.m / g.n, i = point % g.m, j = point / g.m % g.n;
          T sum = g.bias == nullptr ? 0 : static_cast<const T*>(g.bias)[i];
          for (Index k = 0; k < g.k; ++k)
            sum += load<T>(g.a.data, g.operands, at(g.a, batch, i, k)) *
                   load<T>(g.b.data, g.operands, at(g.b, batch, k, j));
          store<T>(const_cast<void*>(g.c.data), g.result, at(g.c, batch, i, j), sum, g.accumulate);
        }
      };
      queue([=] { g.result == tgraph::DType::f32 ? multiply(float{}) : multiply(double{}); });
      return true;
    }

    void transfer(void* to, const void* from, Index bytes) {
      queue([=] { std::memcpy(to, from, static_cast<std::size_t>(bytes)); });
    }

    void wait() {
      if (is_recording_) tgraph::detail::fail("a stream cannot be waited for while it is recorded.");
      ++counts_.waits;
      on_device([&] {
        for (const auto& work : std::exchange(queued_, {})) work();
      });
    }

    std::function<void()> record(const std::function<void()>& work) {
      ++counts_.recordings;
      auto before = std::exchange(queued_, {});
      is_recording_ = true;
      try {
        work();
      } catch (...) {
        is_recording_ = false;
        queued_ = std::move(before);
        throw;
      }
      is_recording_ = false;
      return [this, recorded = std::exchange(queued_, std::move(before))] {
        ++counts_.replays;
        queued_.insert(queued_.end(), recorded.begin(), recorded.end());
      };
    }

   private:
    SimulationCounts& counts_;
    std::vector<std::function<void()>> queued_;
    bool is_recording_ = false;
  };

 private:
  template <int Threads>
  struct Block {
    Index index;
    bool is_reversed = false;

    template <class T>
    struct Local {
      std::vector<T> values = std::vector<T>(Threads);
      T& operator()(int thread) { return values[static_cast<std::size_t>(thread)]; }
    };

    void each(const auto& phase) {
      is_reversed = !is_reversed;
      for (int i = 0; i < Threads; ++i) phase(is_reversed ? Threads - 1 - i : i);
    }

    bool any(const auto& phase) {
      bool found = false;
      each([&](int thread) { found = phase(thread) || found; });
      return found;
    }
  };

  static std::mutex& mutex() {
    static std::mutex one;
    return one;
  }
  static std::map<void*, std::size_t>& blocks() {
    static std::map<void*, std::size_t> all;
    return all;
  }

  static void on_device(const auto& work) {
    const std::lock_guard lock(mutex());
    for (const auto& [data, size] : blocks()) mprotect(data, size, PROT_READ | PROT_WRITE);
    work();
    for (const auto& [data, size] : blocks()) mprotect(data, size, PROT_NONE);
  }

  SimulationCounts* counts_;
  Index memory_;
};

}  // namespace support
