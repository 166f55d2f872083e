// A cuBLASLt handle, with the descriptors and the algorithm of each product that it has met.
#pragma once

#include <cublasLt.h>

#include <array>
#include <map>
#include <memory>
#include <tgraph/core/error.hpp>
#include <tgraph/cuda/contract.hpp>

namespace tgraph::detail::cuda {

class Cublas {
 public:
  /// False if cuBLASLt has no kernel for it.
  bool multiply(const Gemm& gemm, cudaStream_t stream) {
    if (handle_ == nullptr) {
      cublasLtHandle_t handle = nullptr;
      check(cublasLtCreate(&handle), "cublasLtCreate");
      handle_ = {handle, cublasLtDestroy};
    }
    const Key key = key_of(gemm);
    auto known = plans_.find(key);
    if (known == plans_.end()) known = plans_.emplace(key, plan_for(gemm)).first;
    Plan& plan = known->second;
    if (plan.found == 0) return false;
    if (gemm.bias != nullptr) set(plan.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    constexpr float singles[] = {0, 1};
    constexpr double doubles[] = {0, 1};
    const auto number = [&](bool one) -> const void* {
      return gemm.result == DType::f64 ? static_cast<const void*>(doubles + one) : singles + one;
    };
    const cublasStatus_t status = cublasLtMatmul(
        handle_.get(), plan.operation.get(), number(true), gemm.a.data, plan.a.get(), gemm.b.data,
        plan.b.get(), number(gemm.accumulate), gemm.c.data, plan.c.get(), const_cast<void*>(gemm.c.data),
        plan.c.get(), &plan.choice.algo, gemm.workspace_bytes == 0 ? nullptr : gemm.workspace,
        static_cast<std::size_t>(gemm.workspace_bytes), stream);
    // The heuristic does not see everything that the call checks before it launches.
    lacks(status, gemm) ? static_cast<void>(plan.found = 0) : check(status, "cublasLtMatmul");
    return plan.found != 0;
  }

 private:
  template <class Handle>
  using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;
  using Key = std::array<Index, 21>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t> operation;
    Owned<cublasLtMatrixLayout_t> a, b, c;
    cublasLtMatmulHeuristicResult_t choice = {};
    int found = 0;
  };

  static void check(cublasStatus_t status, const char* call) {
    if (status != CUBLAS_STATUS_SUCCESS)
      fail("tgraph::cuda: ", call, " failed: ", cublasLtGetStatusString(status), " (",
           cublasLtGetStatusName(status), ").");
  }

  static bool lacks(cublasStatus_t status, const Gemm& gemm) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED ||
           (status == CUBLAS_STATUS_INVALID_VALUE && gemm.bias != nullptr);
  }

  static cudaDataType_t type_of(DType dtype) {
    return dtype == DType::f64    ? CUDA_R_64F
           : dtype == DType::bf16 ? CUDA_R_16BF
           : dtype == DType::f16  ? CUDA_R_16F
                                  : CUDA_R_32F;
  }

  /// Of every column of every matrix in the batch. The heuristics assume 256 unless they are told less.
  static std::uint32_t alignment_of(const Gemm::Matrix& matrix, DType dtype) {
    const auto bits = static_cast<std::uint64_t>(reinterpret_cast<std::intptr_t>(matrix.data) |
                                                 (matrix.ld | matrix.batch_stride) * size_of(dtype) | 256);
    return std::uint32_t{1} << static_cast<unsigned>(std::countr_zero(bits));
  }

  static Key key_of(const Gemm& g) {
    return {g.m,
            g.n,
            g.k,
            g.batch,
            g.a.is_transposed,
            g.a.ld,
            g.a.batch_stride,
            alignment_of(g.a, g.operands),
            g.b.is_transposed,
            g.b.ld,
            g.b.batch_stride,
            alignment_of(g.b, g.operands),
            g.c.ld,
            g.c.batch_stride,
            alignment_of(g.c, g.result),
            static_cast<Index>(g.operands),
            static_cast<Index>(g.result),
            g.rounds_to_tf32,
            g.workspace_bytes,
            g.bias != nullptr,
            alignment_of({.data = g.bias, .ld = 0}, g.result)};
  }

  static void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value),
          "cublasLtMatmulDescSetAttribute");
  }

  /// `rows` and `columns` are those after any transposition.
  static Owned<cublasLtMatrixLayout_t> layout_of(const Gemm::Matrix& matrix, DType dtype, Index rows,
                                                 Index columns, Index batch) {
    if (matrix.is_transposed) std::swap(rows, columns);
    cublasLtMatrixLayout_t layout = nullptr;
    check(cublasLtMatrixLayoutCreate(&layout, type_of(dtype), static_cast<std::uint64_t>(rows),
                                     static_cast<std::uint64_t>(columns), matrix.ld),
          "cublasLtMatrixLayoutCreate");
    Owned<cublasLtMatrixLayout_t> owned(layout, cublasLtMatrixLayoutDestroy);
    const auto put = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value),
            "cublasLtMatrixLayoutSetAttribute");
    };
    put(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    put(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, std::int64_t{matrix.batch_stride});
    return owned;
  }

  [[nodiscard]] Plan plan_for(const Gemm& gemm) const {
    Plan plan;
    if (reinterpret_cast<std::intptr_t>(gemm.bias) % 16 != 0) return plan;
    const cublasComputeType_t compute = gemm.result == DType::f64 ? CUBLAS_COMPUTE_64F
                                        : gemm.rounds_to_tf32     ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                  : CUBLAS_COMPUTE_32F;
    cublasLtMatmulDesc_t operation = nullptr;
    check(cublasLtMatmulDescCreate(&operation, compute, type_of(gemm.result)), "cublasLtMatmulDescCreate");
    plan.operation = {operation, cublasLtMatmulDescDestroy};
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA,
        std::int32_t{gemm.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB,
        std::int32_t{gemm.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
    if (gemm.bias != nullptr) {
      set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
      set(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, std::int32_t{CUDA_R_32F});
      set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    }
    plan.a = layout_of(gemm.a, gemm.operands, gemm.m, gemm.k, gemm.batch);
    plan.b = layout_of(gemm.b, gemm.operands, gemm.k, gemm.n, gemm.batch);
    plan.c = layout_of(gemm.c, gemm.result, gemm.m, gemm.n, gemm.batch);

    cublasLtMatmulPreference_t preference = nullptr;
    check(cublasLtMatmulPreferenceCreate(&preference), "cublasLtMatmulPreferenceCreate");
    const Owned<cublasLtMatmulPreference_t> owned(preference, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value),
            "cublasLtMatmulPreferenceSetAttribute");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<std::uint64_t>(gemm.workspace_bytes));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm.a, gemm.operands));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm.b, gemm.operands));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(gemm.c, gemm.result));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(gemm.c, gemm.result));
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation, plan.a.get(), plan.b.get(), plan.c.get(),
                                       plan.c.get(), preference, 1, &plan.choice, &plan.found);
    if (!lacks(status, gemm)) check(status, "cublasLtMatmulAlgoGetHeuristic");
    if (lacks(status, gemm) || plan.choice.state != CUBLAS_STATUS_SUCCESS) plan.found = 0;
    return plan;
  }

  Owned<cublasLtHandle_t> handle_;
  std::map<Key, Plan> plans_;
};

}  // namespace tgraph::detail::cuda
