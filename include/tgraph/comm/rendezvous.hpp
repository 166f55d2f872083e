// How the threads of `run_ranks` wait for each other, and learn that one has left.
#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <span>
#include <tgraph/core/error.hpp>
#include <tgraph/core/waiting.hpp>
#include <thread>
#include <utility>
#include <vector>

namespace tgraph::detail::comm {

/// Barriers that break for good when a member leaves, since they can then never fill.
class Rendezvous {
 public:
  /// Some ranks that meet. Those that meet at the same time have different numbers, up to that of all ranks.
  struct Party {
    int number = 0, count = 0;
  };

 private:
  struct Barrier {
    std::atomic<int> arrived = 0;
    std::atomic<unsigned> round = 0;
  };

  /// Counts the caller in, and returns a test of whether the party may go on.
  auto arrive(Party party, const auto& on_full) {
    Barrier& barrier = barriers_[static_cast<std::size_t>(party.number)];
    const unsigned round = barrier.round.load(std::memory_order_relaxed);
    if (barrier.arrived.fetch_add(1, std::memory_order_acq_rel) + 1 == party.count) {
      on_full();
      barrier.arrived.store(0, std::memory_order_relaxed);
      barrier.round = round + 1;
      wake();
    }
    return [&barrier, round] { return barrier.round != round; };
  }

 public:
  // Spinning helps only while each rank has a core; otherwise it delays the rank that is awaited.
  explicit Rendezvous(int ranks)
      : patience_(std::cmp_less_equal(ranks, std::thread::hardware_concurrency())
                      ? Waiters::usual_patience.count()
                      : 0),
        barriers_(static_cast<std::size_t>(ranks) + 1),
        leavers_(static_cast<std::size_t>(ranks)) {}

  /// Waits for the party; the last to come calls `on_full` before any goes on. Throws if a member has left.
  /// No other rank may send one away: it stays counted, so the barrier could fill without it.
  template <class OnFull>
  void meet(int rank, Party party, const auto& is_member, const OnFull& on_full) {
    const auto matters = [&](Leaver leaver) { return is_member(leaver.rank); };
    // A rank that was turned away and tries again must not be counted twice.
    if (const Leaver* const leaver = first_leaver(matters)) report(*leaver, rank);
    await(rank, arrive(party, on_full), matters);
  }

  /// For a party that is inside a collective, whose members may be reading each other's memory. None of them
  /// can leave.
  void part(Party party) {
    waiters_.wait(arrive(party, [] {}), patience_);
  }

  /// Returns once `is_ready()`, which `peer` makes true and follows with `wake`. Throws if that rank has
  /// left, or any has failed.
  void await_peer(int rank, int peer, const auto& is_ready) {
    await(rank, is_ready, [peer](Leaver leaver) { return leaver.has_failed || leaver.rank == peer; });
  }
  void wake() { waiters_.wake(); }

  /// An error is stored before the waiting ranks hear of it, so the first is a cause, not an echo.
  void leave(int rank, const std::exception_ptr& error) {
    const std::lock_guard lock(mutex_);
    if (!first_error_) first_error_ = error;
    leavers_[left_] = {rank, error != nullptr};
    ++left_;
    waiters_.wake();
  }

  /// Only after every rank has left.
  void rethrow_first_error() const {
    if (first_error_) std::rethrow_exception(first_error_);
  }

 private:
  struct Leaver {
    int rank = 0;
    bool has_failed = false;
  };

  /// Null if none matters.
  [[nodiscard]] const Leaver* first_leaver(const auto& matters) const {
    for (const Leaver& leaver : std::span(leavers_).first(left_)) {
      if (matters(leaver)) return &leaver;
    }
    return nullptr;
  }

  void await(int rank, const auto& is_ready, const auto& matters) {
    waiters_.wait([&] { return is_ready() || first_leaver(matters) != nullptr; }, patience_);
    if (!is_ready()) report(*first_leaver(matters), rank);
  }

  [[noreturn]] static void report(Leaver leaver, int rank) {
    fail("tgraph::run_ranks: rank ", leaver.rank, leaver.has_failed ? " failed" : " returned", " while rank ",
         rank, " needed it for a collective. Every rank must make the same calls.");
  }

  std::chrono::microseconds patience_;
  std::vector<Barrier> barriers_;
  std::vector<Leaver> leavers_;  // in the order in which they have left
  std::atomic<std::size_t> left_ = 0;
  Waiters waiters_;
  std::mutex mutex_;  // for those that leave
  std::exception_ptr first_error_;
};

}  // namespace tgraph::detail::comm
