// What the kernels of this folder share on an accelerator. They run on the host, and queue the device's work.
#pragma once

#include <tgraph/custom/op_contract.hpp>
#include <vector>

namespace tgraph::detail {

template <Element T>
struct DeviceKernel : OpKernel<T> {
  static constexpr std::string_view name = "cuda";
  static constexpr Device device = Device::cuda;

  static Queue& queue_of(const KernelCall& call) { return *KernelCallAccess::of(call).queue; }
  static const NamedCall& tensors_of(const KernelCall& call) { return *KernelCallAccess::of(call).named; }

  /// Those of the first input, along the one dimension that the op declares for it.
  static LineSet lines_of(const KernelCall& call) {
    const NamedTensor& x = tensors_of(call).inputs[0];
    return {nest_of(tensors_of(call)), x.view.sizes[x.batch], x.view.strides[x.batch]};
  }

  /// Waits for the device, and returns the elements in row-major order.
  static std::vector<i64> downloaded(Queue& queue, const RawView& view) {
    std::vector<i64> all;
    view.for_each_offset([&](Index offset) { all.push_back(offset); });
    if (all.empty()) return all;
    const auto [low, high] = std::ranges::minmax(all);
    std::vector<i64> span(static_cast<std::size_t>(high - low + 1));
    queue.wait_with_collectives();
    queue.backend().transfer(span.data(), reinterpret_cast<const i64*>(view.data) + low,
                             std::ssize(span) * Index{sizeof(i64)});
    for (i64& each : all) each = span[static_cast<std::size_t>(each - low)];
    return all;
  }
};

}  // namespace tgraph::detail
