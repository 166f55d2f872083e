// DLPack's layouts, ownership and refusals. `scripts/check-interop` tries the real PyTorch and NumPy.
#include <tgraph/io/dlpack.hpp>

#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Foreign {
  [[nodiscard]] auto take() { return tg::from_dlpack<f32, Row, Column>(&managed); }

  f32 values[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  Index shape[2] = {2, 3}, strides[2] = {3, 1};
  int releases = 0;
  DLManagedTensorVersioned managed{{1, 0},
                                   &releases,
                                   [](auto* self) { ++*static_cast<int*>(self->manager_ctx); },
                                   0,
                                   {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 8}};
};

TEST_CASE_METHOD(Foreign, "dlpack: a foreign tensor is shared, and released once by its last holder") {
  DLManagedTensorVersioned* again = nullptr;
  {
    const auto view = take();
    CHECK(&view(1, 2) == &values[7]);
    again = tg::to_dlpack(view);
  }
  CHECK((releases == 0 && again->dl_tensor.data == &values[2] && again->flags == 0));
  again->deleter(again);
  CHECK(releases == 1);
}

TEST_CASE("dlpack: what cannot be shared is refused, and released") {
  const auto refusal = [](const std::string& cause, const auto& change) {
    Foreign foreign;
    change(foreign.managed, foreign.managed.dl_tensor);
    CHECK_THROWS_WITH(foreign.take(), ContainsSubstring(cause));
    CHECK(foreign.releases == 1);
  };
  refusal("version 2", [](auto& managed, auto&) { managed.version.major = 2; });
  refusal("read-only", [](auto& managed, auto&) { managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY; });
  refusal("Move it to the CPU", [](auto&, DLTensor& x) { x.device.device_type = kDLCUDA; });
  refusal("holds i32, not f32", [](auto&, DLTensor& x) { x.dtype.code = kDLInt; });
  refusal("has 1 dimensions, not 2", [](auto&, DLTensor& x) { x.ndim = 1; });
  refusal("gives row the size -1", [](auto&, DLTensor& x) { x.shape[0] = -1; });
  refusal("dimension 0 has the stride 4, not 3", [](auto&, DLTensor& x) { x.strides[0] = 4; });
  refusal("not aligned", [](auto&, DLTensor& x) { x.byte_offset = 2; });
}

TEST_CASE("dlpack: a Tensor is handed over, and a view is lent") {
  auto tensor = counting<Row, Column>({2, 3});
  const f64* const data = tensor.values().data();
  DLManagedTensorVersioned* const lent = tg::to_dlpack(std::as_const(tensor).view());
  CHECK(lent->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  CHECK(tg::from_dlpack<const f64, Row, Column>(lent).values().data() == data);
  const auto owned = tg::from_dlpack<f64, Row, Column>(tg::to_dlpack(std::move(tensor)));
  CHECK((owned.values().data() == data && numbers(owned) == counting_to(6)));
  CHECK(tg::from_dlpack<bool>(tg::to_dlpack(Tensor<bool>({}, {true})))());
}

}  // namespace
