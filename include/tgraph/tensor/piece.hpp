// A rank's piece of a tensor that is laid out like a parameter, addressed by row-major indices of the whole.
#pragma once

#include <atomic>
#include <functional>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/core/entry.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/device/accelerator.hpp>
#include <tgraph/optim/layout.hpp>
#include <tgraph/tensor/memory.hpp>

namespace tgraph::detail {

/// A number that changes whenever some memory is written, and that no other memory ever has.
class Stamp {
 public:
  [[nodiscard]] std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }
  void renew() { value_.store(next(), std::memory_order_relaxed); }

 private:
  static std::uint64_t next() {
    static std::atomic<std::uint64_t> last = 0;
    return ++last;
  }
  std::atomic<std::uint64_t> value_ = next();
};

/// Values go in and out in the compute type, whatever type stores them.
class HeldPiece {
 public:
  using Reader = std::function<void(Index first, std::byte* values, Index count)>;

  HeldPiece(const Slot& slot, std::byte* buffer, Stamp& stamp, Accelerator* accelerator)
      : stamp_(&stamp),
        accelerator_(accelerator),
        whole_(dense_view(nullptr, compute_type(slot.dtype), slot.global)),
        piece_(slot.view(buffer)),
        offsets_(slot.offsets),
        held_(slot.held),
        is_first_copy_(slot.is_first_copy),
        is_everywhere_(slot.is_everywhere) {}

  /// All of a tensor in the host's memory, only to be read.
  explicit HeldPiece(const RawView& dense) : whole_(dense), piece_(dense), offsets_(dense.sizes) {
    whole_.data = nullptr;
    std::ranges::fill(offsets_, 0);
  }

  [[nodiscard]] DType dtype() const { return whole_.dtype; }
  [[nodiscard]] std::vector<Index> sizes() const { return {whole_.sizes.begin(), whole_.sizes.end()}; }
  [[nodiscard]] std::vector<Index> local_sizes() const { return {piece_.sizes.begin(), piece_.sizes.end()}; }
  [[nodiscard]] Index count() const { return whole_.count(); }
  [[nodiscard]] bool is_whole() const { return held_ && piece_.sizes == whole_.sizes; }

  /// The part at `index` of the first dimension.
  [[nodiscard]] HeldPiece at(Index index) const {
    HeldPiece part = *this;
    part.held_ = held_ && index >= offsets_[0] && index < offsets_[0] + piece_.sizes[0];
    part.piece_ = piece_.at(0, part.held_ ? index - offsets_[0] : 0);
    part.offsets_.erase(0);
    part.whole_ = whole_.at(0, 0);
    return part;
  }

  /// Has `read` fill each run of adjacent elements that the rank holds.
  TGRAPH_ENTRY void load(const Reader& read) const;

  /// Fills `out` with the elements [first, end), of which the rank has all unless `ranks` is given. Then it
  /// is collective.
  TGRAPH_ENTRY void copy_to(std::byte* out, Index first, Index end, Communicator* ranks) const;

 private:
  /// `count` elements as they are stored, to the piece or from it.
  void transfer(void* to, const void* from, Index count) const {
    const Index bytes = count * size_of(piece_.dtype);
    accelerator_ == nullptr ? static_cast<void>(std::memcpy(to, from, static_cast<std::size_t>(bytes)))
                            : accelerator_->transfer(to, from, bytes);
  }

  /// The longest runs within [begin, end) that are adjacent both in memory and in the whole.
  void for_each_run(Index begin, Index end, const auto& visit) const {
    if (!held_ || piece_.count() == 0) return;
    int outer = piece_.sizes.size();
    Index length = 1;
    while (outer > 0 && piece_.strides[outer - 1] == length && whole_.strides[outer - 1] == length) {
      length *= piece_.sizes[--outer];
    }
    for (Index run = 0; run < piece_.count() / length; ++run) {
      Index stored = 0;
      Index first = 0;
      Index rest = run;
      for (int p = piece_.sizes.size() - 1; p >= 0; --p) {
        const Index at = p < outer ? std::exchange(rest, rest / piece_.sizes[p]) % piece_.sizes[p] : 0;
        stored += at * piece_.strides[p];
        first += (offsets_[p] + at) * whole_.strides[p];
      }
      if (first >= end) return;
      const Index from = std::max(first, begin);
      const Index to = std::min(first + length, end);
      if (from < to) visit(from, piece_.data + (stored + from - first) * size_of(piece_.dtype), to - from);
    }
  }

  Stamp* stamp_ = nullptr;
  Accelerator* accelerator_ = nullptr;
  RawView whole_;  // has no data
  RawView piece_;
  Extents offsets_;
  bool held_ = true, is_first_copy_ = true, is_everywhere_ = true;
};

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
    return owner(parameter).buffers[slot(parameter).dtype].data();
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
  std::unique_ptr<Stamp> written = std::make_unique<Stamp>();
  Table<const Store*> owners;  // by parameter, if it has no buffers of its own
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)
TGRAPH_ENTRY void HeldPiece::load(const Reader& read) const {
  constexpr Index block = Index{1} << 16;
  stamp_->renew();
  const bool is_direct = accelerator_ == nullptr && !is_narrow(piece_.dtype);
  std::vector<f64> values(static_cast<std::size_t>(is_direct ? 0 : std::min(block, count())));
  std::vector<std::uint16_t> narrowed(is_narrow(piece_.dtype) ? values.size() : 0);
  for_each_run(0, count(), [&](Index first, std::byte* stored, Index length) {
    if (is_direct) return read(first, stored, length);
    for (Index done = 0; done < length; done += block) {
      const Index size = std::min(block, length - done);
      read(first + done, reinterpret_cast<std::byte*>(values.data()), size);
      if (!narrowed.empty())
        cpu::strided::convert_run(narrowed.data(), piece_.dtype, values.data(), DType::f32, size);
      transfer(stored + done * size_of(piece_.dtype),
               narrowed.empty() ? static_cast<void*>(values.data()) : narrowed.data(), size);
    }
  });
}

TGRAPH_ENTRY void HeldPiece::copy_to(std::byte* out, Index first, Index end, Communicator* ranks) const {
  const bool gathers = ranks != nullptr && !is_everywhere_;
  const Index bytes = (end - first) * size_of(dtype());
  std::vector<std::uint16_t> narrowed;
  if (gathers) std::fill_n(out, bytes, std::byte{});
  for_each_run(first, !gathers || is_first_copy_ ? end : first,
               [&](Index at, const std::byte* stored, Index length) {
                 std::byte* const to = out + (at - first) * size_of(dtype());
                 if (!is_narrow(piece_.dtype)) return transfer(to, stored, length);
                 narrowed.resize(static_cast<std::size_t>(length));
                 transfer(narrowed.data(), stored, length);
                 cpu::strided::convert_run(to, DType::f32, narrowed.data(), piece_.dtype, length);
               });
  // As integers, zeros add nothing even to a negative zero.
  const DType bits = dtype() == DType::boolean ? DType::boolean : DType::i32;
  if (gathers) ranks->all_reduce({1, ranks->size()}, out, bytes / size_of(bits), bits, Reduction::sum);
}

TGRAPH_ENTRY Store::Store(ParameterLayout of, Index copies, std::string_view purpose,
                          std::shared_ptr<Accelerator> on, std::pmr::memory_resource* memory)
    : accelerator(std::move(on)), layout(std::move(of)) {
  for (const Slot& slot : layout.slots()) {
    if (buffers[slot.dtype].data() != nullptr) continue;
    const Index bytes = copies * layout.elements(slot.dtype) * size_of(slot.dtype);
    buffers[slot.dtype] = accelerator ? Memory(accelerator->allocate(bytes, false, purpose), bytes)
                                      : Memory::zeros(bytes, purpose, memory);
  }
}

TGRAPH_ENTRY HeldPiece Store::piece(int parameter, Index copy) const {
  const DType dtype = slot(parameter).dtype;
  return {slot(parameter), buffer_of(parameter) + copy * layout.elements(dtype) * size_of(dtype),
          *owner(parameter).written, accelerator.get()};
}
// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
