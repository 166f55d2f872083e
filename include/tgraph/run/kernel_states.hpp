// The states that kernels keep, each under the key of what it was made from.
#pragma once

#include <cstring>
#include <memory>
#include <tgraph/custom/kernel_state.hpp>
#include <vector>

namespace tgraph::detail {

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
      const Match match = match_of(source.call_, entry.reads);
      // Layers take turns in the arena, as with widened 16-bit weights, so a change there outdates no
      // other's.
      entry.is_outdated = match == Match::outdated && (entry.place == place || entry.reads_weights());
      if (match != Match::yes) continue;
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

  /// `outdated`: made from the same memory, which has changed since.
  enum class Match : std::uint8_t { no, outdated, yes };

  [[nodiscard]] static Match match_of(const KernelCall& call, const StateSource::Reads& reads) {
    for (const auto& [name, bits] : reads.attributes) {
      if (std::bit_cast<std::uint64_t>(call.attribute(name)) != bits) return Match::no;
    }
    for (const auto& read : reads.sizes) {
      const Range now = call.range_of(read.dim);
      if (read.of_piece ? now != read.range : now.global != read.range.global) return Match::no;
    }
    Match worst = Match::yes;
    for (const auto& read : reads.inputs) worst = std::min(worst, match_of(call, read));
    return worst;
  }

  [[nodiscard]] static Match match_of(const KernelCall& call, const StateSource::InputRead& read) {
    if (read.index >= std::ssize(call.named_.inputs)) return Match::no;
    const NamedTensor& tensor = call.tensor(read.index);
    const RawView& now = tensor.view;
    const auto range_of = [&](Id dim) { return (*call.named_.ranges)[dim]; };
    if (now.dtype != read.view.dtype || now.strides != read.view.strides ||
        !std::ranges::equal(tensor.dims, read.ranges, {}, range_of)) {
      return Match::no;
    }
    bool same = tensor.stamp == read.stamp && (read.stamp == 0 || now.data == read.view.data);
    if (same && read.stamp == 0) {
      const Index size = size_of(now.dtype);
      const std::byte* then = read.copy.data();
      now.for_each_offset([&](Index offset) {
        same = same && std::memcmp(now.data + offset * size, std::exchange(then, then + size),
                                   static_cast<std::size_t>(size)) == 0;
      });
    }
    return same ? Match::yes : now.data == read.view.data ? Match::outdated : Match::no;
  }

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

}  // namespace tgraph::detail
