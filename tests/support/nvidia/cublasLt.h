// The part of cuBLASLt that cuda/cublas.hpp calls. It computes nothing, and answers as `mock_cublas` says.
#pragma once

#include <cuda_runtime_api.h>

enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS,
  CUBLAS_STATUS_INVALID_VALUE,
  CUBLAS_STATUS_EXECUTION_FAILED,
  CUBLAS_STATUS_NOT_SUPPORTED
};
enum cudaDataType_t { CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F };
enum cublasComputeType_t { CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_64F };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasLtEpilogue_t { CUBLASLT_EPILOGUE_BIAS };
enum cublasLtMatmulDescAttributes_t {
  CUBLASLT_MATMUL_DESC_TRANSA,
  CUBLASLT_MATMUL_DESC_TRANSB,
  CUBLASLT_MATMUL_DESC_EPILOGUE,
  CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
  CUBLASLT_MATMUL_DESC_BIAS_POINTER
};
enum cublasLtMatrixLayoutAttribute_t {
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
};
enum cublasLtMatmulPreferenceAttributes_t {
  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES
};

struct cublasLtMatmulHeuristicResult_t {
  int algo;
  cublasStatus_t state;
};

/// Every handle points to it.
inline struct MockCublas {
  cublasStatus_t of_heuristic = CUBLAS_STATUS_SUCCESS, of_matmul = CUBLAS_STATUS_SUCCESS;
  int algorithms = 1;
  int matmuls = 0;  // so far
} mock_cublas;

using cublasLtHandle_t = MockCublas*;
using cublasLtMatmulDesc_t = MockCublas*;
using cublasLtMatrixLayout_t = MockCublas*;
using cublasLtMatmulPreference_t = MockCublas*;

inline constexpr auto mock_create = [](MockCublas** made, auto... /*settings*/) {
  *made = &mock_cublas;
  return CUBLAS_STATUS_SUCCESS;
};
inline constexpr auto cublasLtCreate = mock_create, cublasLtMatmulDescCreate = mock_create,
                      cublasLtMatrixLayoutCreate = mock_create, cublasLtMatmulPreferenceCreate = mock_create;

inline constexpr auto mock_accept = [](auto... /*arguments*/) { return CUBLAS_STATUS_SUCCESS; };
inline constexpr auto cublasLtDestroy = mock_accept, cublasLtMatmulDescDestroy = mock_accept,
                      cublasLtMatrixLayoutDestroy = mock_accept,
                      cublasLtMatmulPreferenceDestroy = mock_accept,
                      cublasLtMatmulDescSetAttribute = mock_accept,
                      cublasLtMatrixLayoutSetAttribute = mock_accept,
                      cublasLtMatmulPreferenceSetAttribute = mock_accept;

inline const char* cublasLtGetStatusName(cublasStatus_t /*status*/) { return "CUBLAS_STATUS"; }
inline const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "an error of cuBLASLt"; }

inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(auto /*handle*/, auto /*operation*/, auto /*a*/,
                                                     auto /*b*/, auto /*c*/, auto /*d*/, auto /*preference*/,
                                                     int /*wanted*/,
                                                     cublasLtMatmulHeuristicResult_t* /*results*/,
                                                     int* found) {
  *found = mock_cublas.algorithms;
  return mock_cublas.of_heuristic;
}

inline cublasStatus_t cublasLtMatmul(auto... /*arguments*/) {
  ++mock_cublas.matmuls;
  return mock_cublas.of_matmul;
}
