// Index arithmetic and launch shapes past 2^32, where no tensor could be allocated.
#include <set>
#include <tgraph/cuda/reduce.hpp>

#include "devices.hpp"
#include "scene.hpp"

namespace {

using namespace conformance;
using namespace tg::detail;
using tg::f32;

/// One block of a grid, with no device.
struct LoneBlock {
  Index index;
  int threads;
  void each(const auto& phase) const {
    for (int thread = 0; thread < threads; ++thread) phase(thread);
  }
};

TEST_CASE("a walk finds points on both sides of 2^32", "[simulated]") {
  for (const Index outer : {65'535, 65'536, 3'000'001}) {
    constexpr Index inner = 65'537;
    const Nest nest{.loops = {{{outer}, {1, -inner}, inner}, {{inner}, {outer, 1}, 1}}};
    const cuda::Walk<> walk(cuda::Axes(nest, cpu::strided::any_loop, cpu::strided::by_output));
    REQUIRE(walk.points == outer * inner);
    for (const Index point :
         {Index{0}, Index{1} << 31, (Index{1} << 32) - 2, walk.points / 3 * 2, walk.points - 1}) {
      CAPTURE(outer, point);
      const Index i = point / inner, j = point % inner;
      CHECK(walk.at(point) == cuda::Offsets{point, {i + j * outer, j - i * inner, 0}});
    }
  }
}

TEST_CASE("the last block of a grid past 2^32 blocks takes the last elements", "[simulated]") {
  constexpr Index count = (Index{1} << 43) + 300;
  std::set<Index> visited;
  const auto note = [&](Index i) { visited.insert(i); };
  const cuda::ForEach<decltype(note)> body{count, note};
  LoneBlock last{body.blocks() - 1, body.threads};
  cuda::NothingShared shared;
  body(last, shared);
  CHECK(last.index == Index{1} << 33);
  CHECK((visited.size() == 300 && *visited.begin() == count - 300 && *visited.rbegin() == count - 1));
}

TEST_CASE("a reduction and a product past 2^32 have grids that cover them", "[simulated]") {
  constexpr Index rows = (Index{1} << 33) + 1;
  // All rows are one, and with `accumulate` on a stride of 0 nothing need be allocated.
  const f32 row[] = {1, 2, 4};
  f32 out = 0;
  cuda::Reduce<f32> reduce({{{{rows}, {0}, 1}, {{3}, {1}, 0}}, {row}, &out}, tg::Reduction::sum, false,
                           nullptr, 0);
  reduce.kept.axes[0].stride.out = 0;
  reduce.tensors.accumulate = true;
  LoneBlock last{reduce.blocks() - 1, reduce.threads};
  cuda::Reduce<f32>::Shared shared{};
  reduce(last, shared);
  CHECK(last.index * (reduce.threads / reduce.along) == rows - 1);
  CHECK(out == 7);

  const Nest product = matrix_product(1, rows, 64, 8, 0);
  CHECK_FALSE(cuda::as_gemm(product, DType::f32).has_value());
  CHECK(cuda::TiledProduct<f32>(product, cuda::ProductAxes(product)).blocks() == 2 * ((Index{1} << 28) + 1));
  // Sizes that fit 32 bits, with strides that do not.
  const auto batched = cuda::as_gemm(matrix_product(2, 1 << 17, 1 << 16, 8, 0), DType::f32);
  REQUIRE(batched.has_value());
  CHECK(batched->c.batch_stride == Index{1} << 33);
}

}  // namespace
