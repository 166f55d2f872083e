// The memory of a layout: of weights, of their gradients or of an optimizer's state.
#pragma once

#include <tgraph/tensor/piece.hpp>

namespace tgraph::detail {

/// The buffers of a layout, each of them `copies` times over.
struct Store {
  Store() = default;
  /// Zeros. Padding stays so in a gradient, and passes can run across it.
  TGRAPH_ENTRY Store(ParameterLayout of, Index copies, std::string_view purpose,
                     std::shared_ptr<Accelerator> on, std::pmr::memory_resource* memory);

  [[nodiscard]] const Slot& slot(int parameter) const { return layout.slots()[parameter]; }
  [[nodiscard]] RawView view(int parameter) const { return slot(parameter).view(buffer_of(parameter)); }
  /// Itself, unless it joins others.
  [[nodiscard]] const Store& owner(int parameter) const {
    return owners.empty() ? *this : *owners[parameter];
  }
  [[nodiscard]] std::byte* buffer_of(int parameter) const {
    if (blocks[parameter]) return blocks[parameter]->origin;
    return owner(parameter).buffers[slot(parameter).dtype].data();
  }

  /// Its f32 buffer, if that holds state in 8 bits.
  [[nodiscard]] SmallState small() const {
    if (!layout.is_small(DType::f32)) return {};
    return SmallState::in(buffers[DType::f32].data(),
                          std::ssize(layout.contents().small_signs) * layout.elements(DType::f32));
  }

  [[nodiscard]] TGRAPH_ENTRY HeldPiece piece(int parameter, Index copy = 0) const;

  [[nodiscard]] std::uint64_t stamp() const { return written->value(); }
  void have_changed() const {
    written->renew();
    for (int i = 0; i < owners.size(); ++i) {
      if (i == 0 || owners[i] != owners[i - 1]) owners[i]->written->renew();
    }
  }

  std::shared_ptr<Accelerator> accelerator;  // null for the host
  ParameterLayout layout;
  PerDType<Memory> buffers;
  Table<std::shared_ptr<BlockStore>> blocks;  // by parameter, and null unless it is quantized
  std::unique_ptr<Stamp> written = std::make_unique<Stamp>();
  Table<const Store*> owners;  // by parameter, if it has no buffers of its own
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)
TGRAPH_ENTRY Store::Store(ParameterLayout of, Index copies, std::string_view purpose,
                          std::shared_ptr<Accelerator> on, std::pmr::memory_resource* memory)
    : accelerator(std::move(on)), layout(std::move(of)) {
  for (const Slot& slot : layout.slots()) {
    blocks.add(is_quantized(slot.dtype) ? std::make_shared<BlockStore>(slot, purpose, memory) : nullptr);
    if (is_quantized(slot.dtype) || buffers[slot.dtype].data() != nullptr) continue;
    const Index bytes = copies * layout.bytes(slot.dtype);
    buffers[slot.dtype] = accelerator ? Memory(accelerator->allocate(bytes, false, purpose), bytes)
                                      : Memory::zeros(bytes, purpose, memory);
  }
}

TGRAPH_ENTRY HeldPiece Store::piece(int parameter, Index copy) const {
  const DType dtype = slot(parameter).dtype;
  if (layout.is_small(dtype))
    return {slot(parameter), small(), copy * layout.elements(dtype),
            layout.contents().small_signs[static_cast<std::size_t>(copy)], *written};
  return {slot(parameter), buffer_of(parameter) + copy * layout.elements(dtype) * size_of(dtype),
          *owner(parameter).written, accelerator.get(), blocks[parameter].get()};
}
// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
