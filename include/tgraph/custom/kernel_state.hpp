// Kernel state. It can be made only from what a StateSource hands out, and the source notes each thing that
// is read. Those reads are the state's key, so no call can meet state that was made from something else.
#pragma once

#include <cstring>
#include <tgraph/custom/kernel_call.hpp>
#include <vector>

namespace tgraph {
namespace detail {
class KernelStates;
}

class StateSource {
 public:
  [[nodiscard]] double attribute(std::string_view name) {
    const double value = call_.attribute(name);
    reads_.attributes.emplace_back(name, std::bit_cast<std::uint64_t>(value));
    return value;
  }

  /// The state then serves only this piece of `D`.
  template <Dimension D>
  [[nodiscard]] Range range() {
    return reads_.sizes.emplace_back(SizeRead{D::spec, call_.range<D>(), true}).range;
  }

  /// The state serves every piece of `D`.
  template <Dimension D>
  [[nodiscard]] Index global_size() {
    return reads_.sizes.emplace_back(SizeRead{D::spec, call_.range<D>(), false}).range.global;
  }

  /// The state serves while the input has these elements. For Weights that costs nothing; other memory is
  /// copied, and compared in each call.
  template <Element T>
  [[nodiscard]] StridedView<const T> input(std::string_view name, int number = 0) {
    InputRead& read = reads_.inputs.emplace_back();
    read.index = call_.index_of(name, number);
    const detail::NamedTensor& tensor = call_.tensor(read.index);
    read.view = tensor.view;
    read.stamp = tensor.stamp;
    for (const detail::Id dim : tensor.dims) read.ranges.push_back((*call_.named_.ranges)[dim]);
    const auto view = call_.input<T>(read.index);
    if (read.stamp != 0) return view;
    if (call_.call_.queue != nullptr)
      call_.refuse("on a GPU, state can be made from weights, and from no other input.");
    view.for_each([&](const T& element) {
      const auto bytes = std::as_bytes(std::span(&element, 1));
      read.copy.insert(read.copy.end(), bytes.begin(), bytes.end());
    });
    return view;
  }

  [[nodiscard]] int rank() const { return call_.rank(); }

 private:
  friend class detail::KernelStates;

  struct SizeRead {
    detail::DimSpec dim;
    Range range;
    bool of_piece;
  };

  struct InputRead {
    int index = 0;
    detail::RawView view;  // its address is only ever compared
    std::vector<Range> ranges;
    std::uint64_t stamp = 0;
    std::vector<std::byte> copy;
  };

  /// `outdated`: made from the same memory, which has changed since.
  enum class Match : std::uint8_t { no, outdated, yes };

  struct Reads {
    std::vector<std::pair<std::string, std::uint64_t>> attributes;
    std::vector<SizeRead> sizes;
    std::vector<InputRead> inputs;
  };

  explicit StateSource(const detail::Call& call) : call_(call) {}

  [[nodiscard]] Match match(const Reads& reads) const {
    for (const auto& [name, bits] : reads.attributes) {
      if (std::bit_cast<std::uint64_t>(call_.attribute(name)) != bits) return Match::no;
    }
    for (const SizeRead& read : reads.sizes) {
      const Range now = call_.range_of(read.dim);
      if (read.of_piece ? now != read.range : now.global != read.range.global) return Match::no;
    }
    Match worst = Match::yes;
    for (const InputRead& read : reads.inputs) worst = std::min(worst, match(read));
    return worst;
  }

  [[nodiscard]] Match match(const InputRead& read) const {
    if (read.index >= std::ssize(call_.named_.inputs)) return Match::no;
    const detail::NamedTensor& tensor = call_.tensor(read.index);
    const detail::RawView& now = tensor.view;
    const auto range_of = [&](detail::Id dim) { return (*call_.named_.ranges)[dim]; };
    if (now.dtype != read.view.dtype || now.strides != read.view.strides ||
        !std::ranges::equal(tensor.dims, read.ranges, {}, range_of)) {
      return Match::no;
    }
    bool same = tensor.stamp == read.stamp && (read.stamp == 0 || now.data == read.view.data);
    if (same && read.stamp == 0) {
      const Index size = detail::size_of(now.dtype);
      const std::byte* then = read.copy.data();
      now.for_each_offset([&](Index offset) {
        same = same && std::memcmp(now.data + offset * size, std::exchange(then, then + size),
                                   static_cast<std::size_t>(size)) == 0;
      });
    }
    return same ? Match::yes : now.data == read.view.data ? Match::outdated : Match::no;
  }

  KernelCall call_;
  Reads reads_;
};

namespace detail {

/// Which of an owner's calls this is: a node, in one pass of the scans around it.
using CallPlace = std::pair<Index, Index>;

/// The states of a program, an op object or an eager context.
class KernelStates {
 public:
  /// A state that its kernel only reads serves every place.
  void* get(const Kernel& kernel, const Call& call, CallPlace place) {
    StateSource source(call);
    // A program meets its states in the order in which it made them.
    for (std::size_t tried = 0; tried < entries_.size(); ++tried, ++cursor_) {
      Entry& entry = entries_[cursor_ %= entries_.size()];
      if (entry.kernel != &kernel || (kernel.changes_state && entry.place != place)) continue;
      const StateSource::Match match = source.match(entry.reads);
      // Layers take turns in the arena, as with widened 16-bit weights, so a change there outdates no
      // other's.
      entry.is_outdated =
          match == StateSource::Match::outdated && (entry.place == place || entry.reads_weights());
      if (match != StateSource::Match::yes) continue;
      entry.used = ++clock_;
      return entry.state.get();
    }
    make_room();
    std::shared_ptr<void> state = kernel.make_state(source);
    entries_.push_back({&kernel, place, std::move(source.reads_), std::move(state), ++clock_});
    return entries_.back().state.get();
  }

  void clear() { entries_.clear(); }

 private:
  static constexpr int most_remakeable = 256;

  struct Entry {
    const Kernel* kernel;
    CallPlace place;  // of the call that made it
    StateSource::Reads reads;
    std::shared_ptr<void> state;
    std::uint64_t used = 0;
    bool is_outdated = false;

    [[nodiscard]] bool reads_weights() const {
      return std::ranges::any_of(reads.inputs, [](const auto& read) { return read.stamp != 0; });
    }
  };

  // Those made from weights are as many as the weights, and one that a kernel has changed cannot be made
  // again.
  void make_room() {
    std::erase_if(entries_, [](const Entry& entry) { return entry.is_outdated; });
    const auto may_go = [](const Entry& entry) {
      return !entry.kernel->changes_state && !entry.reads_weights();
    };
    if (std::ranges::count_if(entries_, may_go) < most_remakeable) return;
    entries_.erase(std::ranges::min_element(
        entries_, {}, [&](const Entry& entry) { return std::pair(!may_go(entry), entry.used); }));
  }

  std::vector<Entry> entries_;
  std::size_t cursor_ = 0;
  std::uint64_t clock_ = 0;
};

}  // namespace detail
}  // namespace tgraph
