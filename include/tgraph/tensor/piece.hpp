// A rank's piece of a tensor that is laid out like a parameter, addressed by row-major indices of the whole.
#pragma once

#include <atomic>
#include <functional>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/core/entry.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/quantize.hpp>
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

/// The memory of a quantized slot.
struct BlockStore : Blocks {
  BlockStore(const Slot& of, std::string_view purpose, std::pmr::memory_resource* source = nullptr)
      : Blocks(of.dtype, of.depth), slot(of), memory(Memory::zeros(slot.block_bytes(), purpose, source)) {
    origin = data = memory.data();
  }

  /// Programs that are bound to it see the other memory from now on.
  void replace(Memory other) { data = (memory = std::move(other)).data(); }

  Slot slot;
  Memory memory;
  std::string name;
  /// Runs a product with it, or else a copy of it, for static programs, which then need not compile those
  /// kernels.
  void (*run)(const Nest& nest, bool multiplies) = nullptr;
};

/// Values go in and out in the compute type, whatever type stores them.
class HeldPiece {
 public:
  using Reader = std::function<void(Index first, std::byte* values, Index count)>;

  HeldPiece(const Slot& slot, std::byte* buffer, Stamp& stamp, Accelerator* accelerator,
            BlockStore* blocks = nullptr)
      : stamp_(&stamp),
        accelerator_(accelerator),
        blocks_(blocks),
        quantized_(slot.quantized),
        whole_(dense_view(nullptr, compute_type(slot.dtype), slot.global)),
        piece_(slot.view(buffer)),
        offsets_(slot.offsets),
        held_(slot.held),
        is_first_copy_(slot.is_first_copy),
        is_everywhere_(slot.is_everywhere) {}

  /// Of blocks that no program reads.
  HeldPiece(BlockStore& blocks, Stamp& stamp)
      : HeldPiece(blocks.slot, blocks.origin, stamp, nullptr, &blocks) {}

  /// Of state in 8 bits, whose buffer begins at the code `first`.
  HeldPiece(const Slot& slot, const SmallState& small, Index first, bool is_signed, Stamp& stamp)
      : HeldPiece(slot, reinterpret_cast<std::byte*>(small.codes), stamp, nullptr) {
    small_ = small;
    is_signed_ = is_signed;
    piece_.dtype = DType::int8;
    piece_.data = reinterpret_cast<std::byte*>(small.codes + first + slot.offset);
  }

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

  /// Whether every rank has all of it.
  [[nodiscard]] bool is_everywhere() const { return is_everywhere_; }

  /// Whether bf16 holds its values exactly.
  [[nodiscard]] bool fits_bf16() const { return piece_.dtype == DType::bf16 || small_.codes != nullptr; }

  /// Those of its parameter, or null. Whoever writes to them calls `has_changed`.
  [[nodiscard]] BlockStore* blocks() const { return blocks_; }
  void has_changed() const { stamp_->renew(); }

  /// The part at `index` of the first dimension.
  [[nodiscard]] HeldPiece at(Index index) const {
    HeldPiece part = *this;
    part.held_ = held_ && index >= offsets_[0] && index < offsets_[0] + piece_.sizes[0];
    part.piece_ = piece_.at(0, part.held_ ? index - offsets_[0] : 0);
    part.offsets_.erase(0);
    part.whole_ = whole_.at(0, 0);
    --part.quantized_.first, --part.quantized_.end;
    return part;
  }

  /// Has `read` fill each run of adjacent elements that the rank holds.
  TGRAPH_ENTRY void load(const Reader& read) const;

  /// Fills `out` with the elements [first, end), of which the rank has all unless `ranks` is given. Then it
  /// is collective.
  TGRAPH_ENTRY void copy_to(std::byte* out, Index first, Index end, Communicator* ranks) const;

  /// Calls `visit(first, count)` for each run within [first, end) of which this rank has the first copy.
  TGRAPH_ENTRY void for_each_own_run(Index first, Index end,
                                     const std::function<void(Index, Index)>& visit) const;

 private:
  /// How far apart adjacent elements lie.
  [[nodiscard]] Index step() const {
    return blocks_ == nullptr || piece_.strides.empty() ? 1 : piece_.strides.back();
  }

  TGRAPH_ENTRY void load_blocks(const Reader& read) const;

  /// `count` elements as they are stored, to the piece or from it.
  void transfer(void* to, const void* from, Index count) const {
    const Index bytes = count * size_of(piece_.dtype);
    accelerator_ == nullptr ? static_cast<void>(std::memcpy(to, from, static_cast<std::size_t>(bytes)))
                            : accelerator_->transfer(to, from, bytes);
  }

  /// The longest runs within [begin, end) that are adjacent in the whole, and lie `step` apart in memory.
  void for_each_run(Index begin, Index end, const auto& visit, Index step = 1) const {
    if (!held_ || piece_.count() == 0) return;
    int outer = piece_.sizes.size();
    Index length = 1;
    while (outer > 0 && piece_.strides[outer - 1] == length * step && whole_.strides[outer - 1] == length) {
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
      if (from < to)
        visit(from, piece_.data + (stored + (from - first) * step) * size_of(piece_.dtype), to - from);
    }
  }

  Stamp* stamp_ = nullptr;
  Accelerator* accelerator_ = nullptr;
  BlockStore* blocks_ = nullptr;
  Quantization quantized_;
  SmallState small_;
  bool is_signed_ = false;
  RawView whole_;  // has no data
  RawView piece_;
  Extents offsets_;
  bool held_ = true, is_first_copy_ = true, is_everywhere_ = true;
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)
TGRAPH_ENTRY void HeldPiece::load(const Reader& read) const {
  constexpr Index block = Index{1} << 16;
  stamp_->renew();
  if (blocks_ != nullptr) return load_blocks(read);
  const bool is_small = small_.codes != nullptr;
  const bool is_direct = accelerator_ == nullptr && !is_narrow(piece_.dtype) && !is_small;
  // An old value in its block could crowd out a new one.
  if (is_small)
    for_each_run(0, count(), [](Index /*first*/, std::byte* codes, Index length) {
      std::fill_n(codes, length, std::byte{});
    });
  std::vector<f64> values(static_cast<std::size_t>(is_direct ? 0 : std::min(block, count())));
  std::vector<std::uint16_t> narrowed(is_narrow(piece_.dtype) ? values.size() : 0);
  for_each_run(0, count(), [&](Index first, std::byte* stored, Index length) {
    if (is_direct) return read(first, stored, length);
    for (Index done = 0; done < length; done += block) {
      const Index size = std::min(block, length - done);
      read(first + done, reinterpret_cast<std::byte*>(values.data()), size);
      if (is_small) {
        small_.write(small_.index_of(stored) + done, size, is_signed_,
                     reinterpret_cast<const f32*>(values.data()),
                     [](Index /*any*/) { return 1U << (SmallState::dropped - 1); });
        continue;
      }
      if (!narrowed.empty())
        cpu::strided::convert_run(narrowed.data(), piece_.dtype, values.data(), DType::f32, size);
      transfer(stored + done * size_of(piece_.dtype),
               narrowed.empty() ? static_cast<void*>(values.data()) : narrowed.data(), size);
    }
  });
}

TGRAPH_ENTRY void HeldPiece::load_blocks(const Reader& read) const {
  const auto [format, at, end] = quantized_;
  if (at < 0)
    fail("tgraph: the parameter ", blocks_->name, " is held in ", name_of(format),
         ", and this part of it cuts across its blocks. Write it whole.");
  if (!held_ || piece_.count() == 0) return;
  // The values pass through a dense slab, in which the depth is one dimension that has whole blocks.
  HeldPiece slab(whole_);
  slab.offsets_ = offsets_;
  Extents sizes = piece_.sizes;
  const Index depth =
      std::accumulate(&whole_.sizes[at], &whole_.sizes[end - 1] + 1, Index{1}, std::multiplies{});
  const Index first =
      std::inner_product(&offsets_[at], &offsets_[end - 1] + 1, &piece_.strides[at], Index{0}) -
      blocks_->offset_of(piece_.data) % blocks_->pitch;
  for (int p = at + 1; p < end; ++p) sizes.erase(at), slab.offsets_.erase(at), slab.whole_.strides.erase(at);
  const Index inner = std::accumulate(sizes.begin() + at + 1, sizes.end(), Index{1}, std::multiplies{}),
              outer = std::accumulate(sizes.begin(), sizes.begin() + at, Index{1}, std::multiplies{}),
              held = std::min(blocks_->pitch, depth - first);
  constexpr Index room = Index{1} << 16;
  const Index along = std::min(held, round_up(ceil_div(room, inner), Blocks::length));
  const bool joins_rows = at > 0 && piece_.strides[at - 1] == inner * blocks_->pitch;
  const Index rows = joins_rows && along == held
                         ? round_up(ceil_div(room, inner * held), inner == 1 ? Blocks::lines : 1)
                         : 1;
  std::vector<f32> values;
  for (Index row = 0, count = 0; row < outer; row += count) {
    count = at == 0 ? 1 : std::min(rows, piece_.sizes[at - 1] - row % piece_.sizes[at - 1]);
    Index stored = blocks_->offset_of(piece_.data), rest = row;
    for (int p = at - 1; p >= 0; rest /= piece_.sizes[p--]) {
      sizes[p] = p == at - 1 ? count : 1;
      slab.offsets_[p] = offsets_[p] + rest % piece_.sizes[p];
      stored += rest % piece_.sizes[p] * piece_.strides[p];
    }
    for (Index k = 0; k < held; k += along) {
      sizes[at] = std::min(along, held - k);
      slab.offsets_[at] = first + k;
      values.resize(static_cast<std::size_t>(count * sizes[at] * inner));
      slab.piece_ = dense_view(values.data(), DType::f32, sizes);
      slab.for_each_run(0, this->count(), read);
      if (const auto bad =
              std::ranges::find_if(values, [](f32 x) { return !(std::abs(x) < Blocks::too_large); });
          bad != values.end())
        fail("tgraph: the parameter ", blocks_->name, " has the value ", *bad, ". To be held in ",
             name_of(format), ", each must be finite and of a size below ", Blocks::too_large, ".");
      cpu::Quantizer<xsimd::default_arch>::encode(*blocks_, stored / blocks_->pitch, k, values.data(), count,
                                                  sizes[at], inner);
    }
  }
}

TGRAPH_ENTRY void HeldPiece::for_each_own_run(Index first, Index end,
                                              const std::function<void(Index, Index)>& visit) const {
  for_each_run(
      first, is_first_copy_ ? end : first,
      [&](Index at, const std::byte* /*stored*/, Index length) { visit(at, length); }, step());
}

TGRAPH_ENTRY void HeldPiece::copy_to(std::byte* out, Index first, Index end, Communicator* ranks) const {
  const bool gathers = ranks != nullptr && !is_everywhere_;
  const Index bytes = (end - first) * size_of(dtype());
  std::vector<std::uint16_t> narrowed;
  if (gathers) std::fill_n(out, bytes, std::byte{});
  for_each_run(
      first, !gathers || is_first_copy_ ? end : first,
      [&](Index at, const std::byte* stored, Index length) {
        std::byte* const to = out + (at - first) * size_of(dtype());
        if (blocks_ != nullptr)
          return cpu::Quantizer<xsimd::default_arch>::decode(*blocks_, blocks_->offset_of(stored), step(),
                                                             length, reinterpret_cast<f32*>(to));
        if (small_.codes != nullptr)
          return small_.read(small_.index_of(stored), length, is_signed_, reinterpret_cast<f32*>(to));
        if (!is_narrow(piece_.dtype)) return transfer(to, stored, length);
        narrowed.resize(static_cast<std::size_t>(length));
        transfer(narrowed.data(), stored, length);
        cpu::strided::convert_run(to, DType::f32, narrowed.data(), piece_.dtype, length);
      },
      step());
  // As integers, zeros add nothing even to a negative zero.
  const DType bits = dtype() == DType::boolean ? DType::boolean : DType::i32;
  if (gathers) ranks->all_reduce({1, ranks->size()}, out, bytes / size_of(bits), bits, Reduction::sum);
}
// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
