// Ranks as threads of one process. Collectives work directly on the peers' buffers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <tgraph/comm/combine.hpp>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/comm/mailbox.hpp>
#include <tgraph/comm/rendezvous.hpp>
#include <thread>
#include <utility>
#include <vector>

namespace tgraph {
namespace detail::comm {

inline constexpr int max_thread_ranks = 1024;

/// One rank's arguments to the collective in progress.
struct Call {
  int rank = 0;
  Group group;
  std::byte* data = nullptr;
  Index count = 0;
  DType dtype = DType::f32;
  Reduction reduction = Reduction::none;

  bool exchanges = false;
  std::span<const Transfer> sends = {};

  [[nodiscard]] std::string describe() const {
    if (exchanges) return text("rank ", rank, " asks for an exchange");
    return text("rank ", rank, " asks for the ", name_of(reduction), " of ", count, " ", name_of(dtype),
                " over ", group.count, " ranks at stride ", group.stride);
  }
};

/// What the ranks of one `run_ranks` share. It and its communicator are templates so that only their users
/// compile them.
template <class Lazy = void>
struct World {
  struct Conflict {
    Call first;
    Call second;
  };

  explicit World(int ranks)
      : rendezvous(ranks),
        calls(static_cast<std::size_t>(ranks)),
        conflicts(calls.size() + 1),
        mailboxes(calls.size()) {}

  Call& call_of(int rank) { return calls[static_cast<std::size_t>(rank)]; }

  /// All in the party of `rank` must name one axis, and the ranks of each group one operation.
  std::optional<Conflict> find_conflict(Group party, int rank) {
    const Call& first = call_of(party.member(rank, 0));
    for (int place = 0; place < party.count; ++place) {
      const Call& call = call_of(party.member(rank, place));
      if (call.group != first.group || call.exchanges != first.exchanges) return Conflict{first, call};
      const Call& leader = call_of(call.group.member(call.rank, 0));
      if (call.count != leader.count || call.dtype != leader.dtype || call.reduction != leader.reduction) {
        return Conflict{leader, call};
      }
    }
    return std::nullopt;
  }

  Rendezvous rendezvous;
  std::vector<Call> calls;
  std::vector<std::optional<Conflict>> conflicts;  // by party
  std::vector<Mailbox> mailboxes;                  // by receiver
};

template <class Shared>
class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(Shared& world, int rank)
      : Communicator(rank, static_cast<int>(world.calls.size())), world_(world) {}

  [[nodiscard]] int ranks_in_process() const override { return size(); }

  void all_reduce(Group group, void* data, Index count, DType dtype, Reduction reduction) override {
    check_all_reduce(group, size(), data, count, reduction);
    if (group.count == 1) return;
    const Call call{rank(), group, static_cast<std::byte*>(data), count, dtype, reduction};
    meet_with(call, "all_reduce");
    // Peers' buffers are touched only between the two meetings. Every rank is then in here and none can
    // throw, so no buffer is freed while it is in use.
    if (group.place(rank()) >= 0) reduce_own_slice(call);
    world_.rendezvous.part(meeting());
  }

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    meet_with({.rank = rank(), .group = {}, .exchanges = true, .sends = sends}, "exchange");
    int unmatched = -1;
    for (const Transfer& receive : receives) {
      const std::span<const Transfer> offered = world_.call_of(receive.peer).sends;
      const auto send = std::ranges::find(offered, rank(), &Transfer::peer);
      if (send == offered.end() || send->bytes != receive.bytes) {
        unmatched = receive.peer;
      } else {
        std::copy_n(send->data, send->bytes, receive.data);
      }
    }
    world_.rendezvous.part(meeting());
    if (unmatched >= 0) {
      fail("tgraph::exchange: the ranks disagree on what rank ", unmatched, " sends to rank ", rank(), ".");
    }
  }

  void post(Posting& message) override {
    mailbox_of(message).post(message, message.is_send ? rank() : message.transfer.peer);
    world_.rendezvous.wake();
  }

  bool complete(Posting& message, bool waits) override {
    if (waits)
      world_.rendezvous.await_peer(rank(), message.transfer.peer, [&] { return message.is_done.load(); });
    return message.is_done;
  }

  void withdraw(Posting& message) noexcept override { mailbox_of(message).withdraw(message); }

 private:
  [[nodiscard]] Mailbox& mailbox_of(const Posting& message) const {
    return world_.mailboxes[static_cast<std::size_t>(message.is_send ? message.transfer.peer : rank())];
  }

  [[nodiscard]] Rendezvous::Party meeting() const {
    const std::optional<Group>& own = party();
    return own ? Rendezvous::Party{own->member(rank(), 0), own->count} : Rendezvous::Party{size(), size()};
  }

  void meet_with(const Call& call, const char* function) {
    world_.call_of(rank()) = call;
    auto& conflict = world_.conflicts[static_cast<std::size_t>(meeting().number)];
    const Group members = party().value_or(Group{1, size()});
    const auto is_member = [&](int other) { return members.member(other, 0) == members.member(rank(), 0); };
    world_.rendezvous.meet(rank(), meeting(), is_member,
                           [&] { conflict = world_.find_conflict(members, rank()); });
    if (conflict) {
      fail("tgraph::", function, ": the ranks disagree: ", conflict->first.describe(), ", but ",
           conflict->second.describe(), ".");
    }
  }
  // A block stays in the L1 cache from its first read to its last copy, so each byte of each buffer
  // comes from memory once and goes back once.
  void reduce_own_slice(const Call& call) noexcept {
    constexpr Index block = 4096;
    const Group group = call.group;
    const Combine combine = combiner(call.dtype, call.reduction);
    const Slice slice = slice_of(call.count * size_of(call.dtype), group.count, group.position(rank()));

    for (Index begin = slice.begin; begin < slice.end; begin += block) {
      const Index bytes = std::min(block, slice.end - begin);
      const auto block_of = [&](int place) {
        return world_.call_of(group.member(rank(), place)).data + begin;
      };
      for (int place = 1; place < group.count; ++place) combine(block_of(0), block_of(place), bytes);
      for (int place = 1; place < group.count; ++place) {
        std::memcpy(block_of(place), block_of(0), static_cast<std::size_t>(bytes));
      }
    }
  }

  Shared& world_;
};

}  // namespace detail::comm

/// Calls `body(Communicator&)` on `ranks` threads at once (1 to 1024), rank 0 on the caller's, and waits
/// for them all. Once a rank has thrown or returned, a collective on any other throws instead of waiting
/// for it. The first exception that leaves a body is rethrown here.
template <class Body>
void run_ranks(int ranks, Body&& body) {
  if (ranks < 1 || ranks > detail::comm::max_thread_ranks) {
    detail::fail("tgraph::run_ranks: asked for ", ranks, " ranks; one process runs from 1 to ",
                 detail::comm::max_thread_ranks, ".");
  }
  detail::comm::World<> world(ranks);
  const auto run = [&](int rank) {
    std::exception_ptr error;
    try {
      // No body starts unless all can.
      world.rendezvous.meet(rank, {ranks, ranks}, [](int) { return true; }, [] {});
      detail::comm::ThreadCommunicator communicator(world, rank);
      body(static_cast<Communicator&>(communicator));
    } catch (...) {
      error = std::current_exception();
    }
    world.rendezvous.leave(rank, error);
  };

  std::vector<std::thread> threads;
  const auto join = [&] {
    for (std::thread& thread : threads) thread.join();
  };
  try {
    for (int rank = 1; rank < ranks; ++rank) threads.emplace_back(run, rank);
  } catch (const std::exception& cause) {
    world.rendezvous.leave(0, nullptr);
    join();
    detail::fail("tgraph::run_ranks: could not start a thread for rank ", threads.size() + 1, " of ", ranks,
                 " (", cause.what(), "). Use fewer ranks, or raise the process's limits.");
  }
  run(0);
  join();
  world.rendezvous.rethrow_first_error();
}

}  // namespace tgraph
