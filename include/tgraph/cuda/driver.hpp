// All that talks to the CUDA runtime: memory, streams, launches and graphs. Only nvcc compiles it.
#pragma once

#include <cuda_runtime.h>

#include <cstring>
#include <functional>
#include <set>
#include <tgraph/cuda/cublas.hpp>
#include <tgraph/cuda/status.hpp>
#include <tgraph/plan/budget.hpp>

namespace tgraph::detail::cuda {

struct DeviceBlock {
  Index index;

  template <class T>
  struct Local {
    T value;
    __host__ __device__ T& operator()(int /*thread*/) { return value; }
  };

  // Bodies are host functions too, so these have to be; only the device ever calls them.
  template <class Phase>
  __host__ __device__ void each([[maybe_unused]] const Phase& phase) const {
#ifdef __CUDA_ARCH__
    phase(static_cast<int>(threadIdx.x));
    __syncthreads();
#endif
  }

  template <class Phase>
  __host__ __device__ bool any([[maybe_unused]] const Phase& phase) const {
#ifdef __CUDA_ARCH__
    return __syncthreads_or(phase(static_cast<int>(threadIdx.x))) != 0;
#else
    return false;
#endif
  }
};

/// A grid has at most 2^31 - 1 blocks, so each may have to stand for several.
template <class Body>
__global__ void __launch_bounds__(Body::threads) run_blocks(const __grid_constant__ Body body, Index blocks) {
  extern __shared__ __align__(16) unsigned char shared_bytes[];
  for (DeviceBlock block{blockIdx.x}; blocks > block.index; block.index += gridDim.x)
    body(block, *reinterpret_cast<typename Body::Shared*>(shared_bytes));
}

/// Each of its calls makes its device the calling thread's current one.
class CudaDriver {
 public:
  explicit CudaDriver(int ordinal) : ordinal_(ordinal) {
    int version = 0;
    check(cudaDriverGetVersion(&version), "cudaDriverGetVersion");
    if (version == 0) fail("tgraph::cuda: no NVIDIA driver is installed.");
    int count = 0;
    check(cudaGetDeviceCount(&count), "looking for a GPU");
    if (ordinal < 0 || ordinal >= count)
      fail("tgraph::cuda: there is no GPU ", ordinal, "; ", count, " are visible.");
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
    name_ = text(properties.name, " (sm_", properties.major, properties.minor, ")");
    if (properties.major < 8) fail("tgraph::cuda: ", name_, " is too old; the kernels need sm_80 or later.");
  }

  [[nodiscard]] const std::string& name() const { return name_; }

  [[nodiscard]] std::shared_ptr<void> allocate(Index bytes, bool pinned, std::string_view purpose) const {
    enter(ordinal_);
    void* data = nullptr;
    const auto size = static_cast<std::size_t>(bytes);
    const cudaError_t status = pinned ? cudaMallocHost(&data, size) : cudaMalloc(&data, size);
    if (status == cudaErrorMemoryAllocation) {
      static_cast<void>(cudaGetLastError());
      std::size_t available = 0, total = 0;
      check(cudaMemGetInfo(&available, &total), "cudaMemGetInfo");
      fail("tgraph::cuda: could not allocate ", bytes_text(bytes), pinned ? " of pinned memory" : "", " for ",
           purpose, ". ", name_, " has ", bytes_text(static_cast<Index>(available)), " free of ",
           bytes_text(static_cast<Index>(total)), ".");
    }
    check(status, pinned ? "cudaMallocHost" : "cudaMalloc");
    // A destructor cannot report, and these fail only for an error that some other call has reported.
    std::shared_ptr<void> owned(
        data, [pinned](void* block) { static_cast<void>(pinned ? cudaFreeHost(block) : cudaFree(block)); });
    if (pinned) {
      std::memset(data, 0, size);
    } else {
      check(cudaMemsetAsync(data, 0, size, cudaStreamPerThread), "cudaMemsetAsync");
      check(cudaStreamSynchronize(cudaStreamPerThread), "clearing memory");
    }
    return owned;
  }

  void transfer(void* to, const void* from, Index bytes) const {
    enter(ordinal_);
    check(cudaMemcpyAsync(to, from, static_cast<std::size_t>(bytes), cudaMemcpyDefault, cudaStreamPerThread),
          "cudaMemcpyAsync");
    check(cudaStreamSynchronize(cudaStreamPerThread), "a transfer");
  }

  class Stream {
   public:
    explicit Stream(const CudaDriver& driver) : ordinal_(driver.ordinal_) {
      enter(ordinal_);
      check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    }
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream() { static_cast<void>(cudaStreamDestroy(stream_)); }

    [[nodiscard]] cudaStream_t handle() const {
      enter(ordinal_);
      return stream_;
    }

    template <class Body>
    void launch(Body body, Index blocks) {
      constexpr int shared = std::is_empty_v<typename Body::Shared> ? 0 : sizeof(typename Body::Shared);
      const cudaStream_t stream = handle();
      const auto* const kernel = reinterpret_cast<const void*>(&run_blocks<Body>);
      if (shared > 48 << 10 && enlarged_.insert(kernel).second)
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared),
              "cudaFuncSetAttribute");
      void* arguments[] = {&body, &blocks};
      check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(std::min<Index>(blocks, INT32_MAX))),
                             dim3(Body::threads), arguments, shared, stream),
            "cudaLaunchKernel");
    }

    bool gemm(const Gemm& product) { return cublas_.multiply(product, handle()); }

    void transfer(void* to, const void* from, Index bytes) const {
      check(cudaMemcpyAsync(to, from, static_cast<std::size_t>(bytes), cudaMemcpyDefault, handle()),
            "cudaMemcpyAsync");
    }

    void wait() const { check(cudaStreamSynchronize(handle()), "a kernel"); }

    // Relaxed, since libraries may allocate during a first call, and other ranks may be threads of this
    // process.
    std::function<void()> record(const std::function<void()>& work) const {
      check(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
      std::exception_ptr error;
      try {
        work();
      } catch (...) {
        error = std::current_exception();
      }
      cudaGraph_t graph = nullptr;
      const cudaError_t status = cudaStreamEndCapture(stream_, &graph);
      const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owned(graph, cudaGraphDestroy);
      if (error) {
        static_cast<void>(cudaGetLastError());  // that of the capture which it broke
        std::rethrow_exception(error);
      }
      check(status, "cudaStreamEndCapture");
      cudaGraphExec_t executable = nullptr;
      check(cudaGraphInstantiate(&executable, graph, 0), "cudaGraphInstantiate");
      return [this, kept = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy)] {
        check(cudaGraphLaunch(kept.get(), handle()), "cudaGraphLaunch");
      };
    }

   private:
    int ordinal_;
    cudaStream_t stream_ = nullptr;
    Cublas cublas_;
    std::set<const void*> enlarged_;
  };

 private:
  static void enter(int ordinal) { check(cudaSetDevice(ordinal), "cudaSetDevice"); }

  int ordinal_;
  std::string name_;
};

}  // namespace tgraph::detail::cuda
