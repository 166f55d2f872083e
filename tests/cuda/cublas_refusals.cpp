// What cuda/cublas.hpp makes of cuBLASLt's answers. It is a program of its own, since it has a mock of that.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <tgraph/cuda/cublas.hpp>

namespace {

using Catch::Matchers::ContainsSubstring;
using tgraph::detail::cuda::Cublas, tgraph::detail::cuda::Gemm;

alignas(16) constexpr float bias[4] = {};
constexpr Gemm plain, biased{.a = {}, .b = {}, .c = {}, .bias = bias};

TEST_CASE("a product that cuBLASLt refuses after its heuristic is declined, and not tried again") {
  for (const cublasStatus_t status : {CUBLAS_STATUS_NOT_SUPPORTED, CUBLAS_STATUS_INVALID_VALUE}) {
    Cublas cublas;
    mock_cublas = {.of_matmul = status};
    CHECK_FALSE(cublas.multiply(biased, nullptr));
    mock_cublas.of_matmul = CUBLAS_STATUS_SUCCESS;
    CHECK_FALSE(cublas.multiply(biased, nullptr));
    CHECK(cublas.multiply(plain, nullptr));
    CHECK(mock_cublas.matmuls == 2);
  }
}

TEST_CASE("a product for which the heuristic has nothing is declined") {
  for (const MockCublas& answers :
       {MockCublas{.of_heuristic = CUBLAS_STATUS_NOT_SUPPORTED}, {.algorithms = 0}}) {
    mock_cublas = answers;
    CHECK_FALSE(Cublas().multiply(plain, nullptr));
    CHECK(mock_cublas.matmuls == 0);
  }
}

TEST_CASE("any other failure of cuBLASLt is an error") {
  mock_cublas = {.of_matmul = CUBLAS_STATUS_EXECUTION_FAILED};
  CHECK_THROWS_WITH(Cublas().multiply(biased, nullptr), ContainsSubstring("cublasLtMatmul failed"));
  mock_cublas = {.of_matmul = CUBLAS_STATUS_INVALID_VALUE};
  CHECK_THROWS_WITH(Cublas().multiply(plain, nullptr), ContainsSubstring("cublasLtMatmul failed"));
}

}  // namespace
