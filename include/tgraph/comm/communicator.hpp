// A rank's connection to the other ranks of a mesh, whether they are threads or processes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <optional>
#include <span>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/guards.hpp>
#include <vector>

namespace tgraph {
namespace detail {

/// One axis of a row-major mesh: the ranks whose places in it differ only in `(place / stride) % count`.
struct Group {
  int stride = 1;
  int count = 1;
  std::span<const int> ranks = {};  // the mesh's, by place; empty for all ranks in their order

  /// A rank that the mesh lacks has -1, and is alone in its group.
  [[nodiscard]] constexpr int place(int rank) const {
    if (ranks.empty()) return rank;
    const auto found = std::ranges::find(ranks, rank);
    return found == ranks.end() ? -1 : static_cast<int>(found - ranks.begin());
  }
  /// Where `rank` stands in its group.
  [[nodiscard]] constexpr int position(int rank) const { return std::max(place(rank), 0) / stride % count; }
  /// The rank that stands at `at` in the group of `rank`.
  [[nodiscard]] constexpr int member(int rank, int at) const {
    if (place(rank) < 0) return rank;
    const int other = place(rank) + (at - position(rank)) * stride;
    return ranks.empty() ? other : ranks[static_cast<std::size_t>(other)];
  }

  friend constexpr bool operator==(Group a, Group b) {
    return a.stride == b.stride && a.count == b.count && std::ranges::equal(a.ranks, b.ranks);
  }
};

/// Bytes that go to one other rank, or come from it.
struct Transfer {
  int peer = 0;
  std::byte* data = nullptr;
  Index bytes = 0;
};

/// Between two ranks, the messages of one topic arrive in the order in which they were posted.
enum class Topic : std::uint8_t { to_later_stage = 1, to_earlier_stage, shares, sums, weights };

/// A transfer that goes on while its rank does other work. It stays where it is until it is done.
struct Posting {
  Transfer transfer;
  bool is_send = false;
  Topic topic = Topic::to_later_stage;
  std::atomic<bool> is_done = true;
  // The transport's own:
  int sender = 0;
  Posting* next = nullptr;
  alignas(void*) std::byte handle[sizeof(void*)] = {};
};

inline void check_group(const char* call, Group group, int ranks) {
  if (!group.ranks.empty()) ranks = static_cast<int>(group.ranks.size());
  if (group.stride < 1 || group.count < 1 || ranks % (Index{group.stride} * group.count) != 0) {
    fail("tgraph::", call, ": a group of ", group.count, " ranks at stride ", group.stride,
         " is not an axis of a mesh of ", ranks, " ranks.");
  }
}

inline void check_all_reduce(Group group, int ranks, const void* data, Index count, Reduction reduction) {
  check_group("all_reduce", group, ranks);
  if (count < 0) fail("tgraph::all_reduce: the count is ", count, "; it must not be negative.");
  if (count > 0 && data == nullptr) fail("tgraph::all_reduce: the buffer of ", count, " elements is null.");
  if (reduction == Reduction::none || reduction == Reduction::mean) {
    fail("tgraph::all_reduce: the reduction must be sum, max, min, product, any or all.");
  }
}

/// What the library needs of a Communicator. All ranks call each collective at the same point, each for its
/// own group.
class Transport : public Lent {
 public:
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// How many ranks share this process's threads.
  [[nodiscard]] virtual int ranks_in_process() const { return 1; }

  /// Readies `group` for use. Collective, and may allocate. A group of one rank or of all needs no call.
  virtual void prepare(Group group) { check_group("prepare", group, size()); }

  /// Replaces each element by its reduction over the group, taken in rank order, so that every rank and
  /// every kind of communicator gets the same bits. Max and min propagate NaN; integer sums wrap; for
  /// bool, sum and max are "or" and min is "and". Groups may differ in `count`. Allocates nothing (what MPI
  /// does inside its calls is its own affair).
  virtual void all_reduce(Group group, void* data, Index count, DType dtype, Reduction reduction) = 0;

  /// Moves bytes between pairs of ranks, at most once each way. Every rank calls it, with nothing if need be.
  virtual void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) = 0;

  // Only the two ranks of a message take part in it.

  virtual void post(Posting& message) = 0;
  /// Returns whether it is done. With `waits`, it is.
  virtual bool complete(Posting& message, bool waits) = 0;
  /// After a failure, so that its memory can go.
  virtual void withdraw(Posting& message) noexcept = 0;
  /// For transports that move messages only inside their calls.
  virtual void move_on() noexcept {}

  /// Until it is called with none, only the ranks of the caller's own `party` call collectives at the same
  /// point, and only among themselves. The stages of a pipeline each go their own pace.
  void keep_to(std::optional<Group> party) { party_ = party; }

  /// Whether it has the calls below. The first two do the same in a GPU's memory, and are queued on a
  /// `cudaStream_t`.
  [[nodiscard]] virtual bool reaches_device() const { return false; }
  virtual void all_reduce_on(void* /*stream*/, Group /*group*/, void* /*data*/, Index /*count*/,
                             DType /*dtype*/, Reduction /*reduction*/) {}
  virtual void exchange_on(void* /*stream*/, std::span<const Transfer> /*sends*/,
                           std::span<const Transfer> /*receives*/) {}
  /// Must follow them, even if they threw. It waits for the stream, and throws if a collective on it has
  /// failed, which a plain wait would never learn.
  virtual void wait_on(void* /*stream*/) {}

 protected:
  Transport(int rank, int size) : rank_(rank), size_(size) {}

  [[nodiscard]] const std::optional<Group>& party() const { return party_; }

 private:
  int rank_;
  int size_;
  std::optional<Group> party_;
};

}  // namespace detail

/// Get one from `run_ranks`, or make an `MpiCommunicator`. Only the library derives from it.
class Communicator : public detail::Transport {
 public:
  using Transport::rank, Transport::size;

  /// Whether `condition` holds on any rank. Collective.
  [[nodiscard]] bool any(bool condition) {
    all_reduce({1, size()}, &condition, 1, DType::boolean, Reduction::any);
    return condition;
  }

  /// Gives every rank the `values` of the rank `from`. Collective.
  void broadcast(std::vector<i64>& values, int from = 0) {
    if (from < 0 || from >= size())
      detail::fail("tgraph::broadcast: there is no rank ", from, " among ", size(), ".");
    i64 count = rank() == from ? std::ssize(values) : 0;
    all_reduce({1, size()}, &count, 1, DType::i64, Reduction::sum);
    if (rank() != from) values.assign(static_cast<std::size_t>(count), 0);
    if (count > 0) all_reduce({1, size()}, values.data(), count, DType::i64, Reduction::sum);
  }

 protected:
  Communicator(int rank, int size) : Transport(rank, size) {}
};

}  // namespace tgraph
