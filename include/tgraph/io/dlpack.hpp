// Tensors from and to other libraries, with no copy. Needs DLPack 1.0 or later, which the program brings.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <tgraph/tensor/tensor.hpp>

namespace tgraph {
namespace detail {

template <class T>
inline constexpr DLDataType dlpack_type = {std::same_as<const T, const bool> ? kDLBool
                                           : std::floating_point<T>          ? kDLFloat
                                                                             : kDLInt,
                                           8 * sizeof(T), 1};

inline std::string dlpack_text(DLDataType type) {
  const char* kind = type.code == kDLFloat    ? "f"
                     : type.code == kDLInt    ? "i"
                     : type.code == kDLUInt   ? "u"
                     : type.code == kDLBfloat ? "bf"
                                              : nullptr;
  if (type.code == kDLBool) return "bool";
  return text(kind == nullptr ? text("type code ", +type.code, " with bits ") : kind, +type.bits,
              type.lanes == 1 ? "" : text(" x ", type.lanes));
}

template <class T, class... Ds>
TensorView<T, Ds...> dlpack_view(const DLTensor& tensor) {
  constexpr DLDataType wanted = dlpack_type<T>;
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost)
    fail("tgraph::from_dlpack: the tensor is on a device of type ", int{tensor.device.device_type},
         ". Move it to the CPU.");
  if (tensor.dtype.code != wanted.code || tensor.dtype.bits != wanted.bits || tensor.dtype.lanes != 1)
    fail("tgraph::from_dlpack: the tensor holds ", dlpack_text(tensor.dtype), ", not ", dlpack_text(wanted),
         ".");
  if (tensor.ndim != int{sizeof...(Ds)})
    fail("tgraph::from_dlpack: the tensor has ", tensor.ndim, " dimensions, not ", sizeof...(Ds), ".");
  std::array<Index, sizeof...(Ds)> sizes{};
  std::copy_n(tensor.shape, sizes.size(), sizes.begin());
  const Index count = checked_count<Ds...>(sizes);
  if (count == 0) return {sizes, {}};
  const RawView dense = dense_view(nullptr, DType::f32, to_extents(sizes));
  for (int p = 0; tensor.strides != nullptr && p < tensor.ndim; ++p) {
    if (dense.sizes[p] == 1 || tensor.strides[p] == dense.strides[p]) continue;
    fail("tgraph::from_dlpack: dimension ", p, " has the stride ", tensor.strides[p], ", not ",
         dense.strides[p], ". Make the tensor contiguous.");
  }
  if (tensor.data == nullptr ||
      (reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset) % alignof(T) != 0)
    fail("tgraph::from_dlpack: the tensor's address is null, or not aligned for its elements.");
  return {sizes,
          {reinterpret_cast<T*>(static_cast<std::byte*>(tensor.data) + tensor.byte_offset),
           static_cast<std::size_t>(count)}};
}

/// `view_of(owner)` shows the memory, which lives as long as `owner`.
template <class Owner>
DLManagedTensorVersioned* exported(Owner owner, const auto& view_of) {
  struct Export {
    Owner owner;
    RawView layout = {};
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): it is filled in below
    DLManagedTensorVersioned managed = {};
  };
  auto made = std::make_unique<Export>(Export{std::move(owner)});
  const auto& view = view_of(made->owner);
  using T = typename decltype(view.values())::element_type;
  RawView& layout = made->layout = dense_view(nullptr, DType::f32, to_extents(view.sizes()));
  made->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = made.get(),
      .deleter = [](DLManagedTensorVersioned* self) { delete static_cast<Export*>(self->manager_ctx); },
      .flags = std::is_const_v<T> ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = {const_cast<std::remove_const_t<T>*>(view.values().data()),
                    {kDLCPU, 0},
                    layout.sizes.size(),
                    dlpack_type<T>,
                    layout.sizes.begin(),
                    layout.strides.begin(),
                    0}};
  return &made.release()->managed;
}

}  // namespace detail

/// A view that keeps another library's tensor alive. The last copy releases it.
template <class T, Dimension... Ds>
class SharedView : public TensorView<T, Ds...> {
 public:
  SharedView(TensorView<T, Ds...> view, std::shared_ptr<const void> owner)
      : TensorView<T, Ds...>(view), owner_(std::move(owner)) {}

 private:
  std::shared_ptr<const void> owner_;
};

/// A dense, row-major tensor in the host's memory, which the caller keeps alive.
template <class T, Dimension... Ds>
TensorView<T, Ds...> from_dlpack(const DLTensor& tensor) {
  return detail::dlpack_view<T, Ds...>(tensor);
}

/// Takes over a `DLManagedTensorVersioned` or a `DLManagedTensor`, even if it then refuses it.
template <class T, Dimension... Ds, class Managed>
  requires std::same_as<Managed, DLManagedTensorVersioned> || std::same_as<Managed, DLManagedTensor>
SharedView<T, Ds...> from_dlpack(Managed* managed) {
  if (managed == nullptr) detail::fail("tgraph::from_dlpack: the pointer is null.");
  std::shared_ptr<const void> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if constexpr (std::same_as<Managed, DLManagedTensorVersioned>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      detail::fail("tgraph::from_dlpack: the tensor has version ", managed->version.major, " of DLPack, not ",
                   DLPACK_MAJOR_VERSION, ".");
    if (!std::is_const_v<T> && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0)
      detail::fail("tgraph::from_dlpack: the tensor is read-only. Ask for a const element type.");
  }
  return {detail::dlpack_view<T, Ds...>(managed->dl_tensor), std::move(owner)};
}

/// Hands over the tensor. Whoever gets the result calls its deleter.
template <class T, class... Ds>
DLManagedTensorVersioned* to_dlpack(Tensor<T, Ds...>&& tensor) {
  return detail::exported(std::move(tensor), [](auto& owner) { return owner.view(); });
}

/// Lends the memory, which must outlive the result. A view of const elements is marked read-only.
template <class T, class... Ds>
DLManagedTensorVersioned* to_dlpack(TensorView<T, Ds...> view) {
  return detail::exported(view, std::identity{});
}

/// Keeps the tensor that the view shares alive.
template <class T, class... Ds>
DLManagedTensorVersioned* to_dlpack(SharedView<T, Ds...> view) {
  return detail::exported(std::move(view), std::identity{});
}

}  // namespace tgraph
