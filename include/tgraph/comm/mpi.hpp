// Ranks as MPI processes. Only programs that include this header need MPI.
#pragma once

// Leave out MPI's retired C++ bindings, which need a library of their own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>
#include <limits>
#include <new>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <list>
#include <tgraph/comm/combine.hpp>
#include <tgraph/comm/communicator.hpp>
#include <vector>

namespace tgraph {
namespace detail::comm {

inline void check_mpi(const char* function, int code) {
  if (code == MPI_SUCCESS) return;
  char message[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, message, &length);
  fail("tgraph::MpiCommunicator: ", function, " failed with code ", code, ": ", message);
}

inline bool mpi_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

// MPI aborts the process on a call made outside its lifetime.
inline void require_mpi() {
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized == 0)
    fail(
        "tgraph::MpiCommunicator: MPI is not initialized. Call MPI_Init_thread with MPI_THREAD_FUNNELED "
        "first.");
  if (mpi_finalized()) fail("tgraph::MpiCommunicator: MPI_Finalize has already been called.");
}

/// The rank or the size of a communicator that comes from the user.
inline int query_mpi(MPI_Comm comm, int (*query)(MPI_Comm, int*)) {
  require_mpi();
  if (comm == MPI_COMM_NULL) fail("tgraph::MpiCommunicator: the communicator is MPI_COMM_NULL.");
  int answer = 0;
  check_mpi("MPI_Comm_test_inter", MPI_Comm_test_inter(comm, &answer));
  if (answer != 0) fail("tgraph::MpiCommunicator: got an intercommunicator. Use MPI_Intercomm_merge first.");
  check_mpi("a query of the communicator", query(comm, &answer));
  return answer;
}

/// Owns a communicator. MPI_Finalize releases any that outlive it.
struct OwnedComm {
  OwnedComm() = default;
  OwnedComm(const OwnedComm&) = delete;
  OwnedComm& operator=(const OwnedComm&) = delete;
  ~OwnedComm() {
    if (handle != MPI_COMM_NULL && !mpi_finalized()) MPI_Comm_free(&handle);
  }

  MPI_Comm handle = MPI_COMM_NULL;
};

}  // namespace detail::comm

/// The ranks of the caller's MPI communicator. Construction is collective. It works on a duplicate, so its
/// messages never meet the caller's, and it neither initializes nor finalizes MPI. It may outlive
/// MPI_Finalize. Start MPI with at least MPI_THREAD_FUNNELED: kernels run on other threads, which never call
/// it. A process that gives up after an exception should call MPI_Abort, or its peers may wait.
class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(MPI_Comm comm)
      : Communicator(detail::comm::query_mpi(comm, MPI_Comm_rank),
                     detail::comm::query_mpi(comm, MPI_Comm_size)) {
    using detail::comm::check_mpi;
    check_mpi("MPI_Comm_dup", MPI_Comm_dup(comm, &all_.handle));
    // Communicators split from this one inherit the handler.
    check_mpi("MPI_Comm_set_errhandler", MPI_Comm_set_errhandler(all_.handle, MPI_ERRORS_RETURN));
    requests_.reserve(2 * static_cast<std::size_t>(size()) + 64);
    if (size() > 1) inbox_.resize(static_cast<std::size_t>(slice_bytes(size()) * size()));
    for (auto* table : {&slice_sizes_, &slice_offsets_, &inbox_sizes_, &inbox_offsets_}) {
      table->resize(static_cast<std::size_t>(size()));
    }
  }

  void prepare(detail::Group group) override {
    Communicator::prepare(group);
    if (group.count == 1 || find(group) != MPI_COMM_NULL) return;
    detail::comm::require_mpi();
    Axis& axis = axes_.emplace_front();
    detail::comm::check_mpi("MPI_Comm_split", MPI_Comm_split(all_.handle, group.member(rank(), 0),
                                                             group.position(rank()), &axis.comm.handle));
    axis.ranks.assign(group.ranks.begin(), group.ranks.end());
    axis.group = {group.stride, group.count, axis.ranks};
  }

  void all_reduce(detail::Group group, void* data, Index count, DType dtype, Reduction reduction) override {
    detail::check_all_reduce(group, size(), data, count, reduction);
    if (group.count == 1 || group.place(rank()) < 0) return;
    detail::comm::require_mpi();
    const MPI_Comm comm = find(group);
    if (comm == MPI_COMM_NULL) {
      detail::fail("tgraph::all_reduce: the group of ", group.count, " ranks at stride ", group.stride,
                   " was not prepared.");
    }
    const Index bytes = count * detail::size_of(dtype);
    const Index piece = slice_bytes(group.count) * group.count;
    for (Index begin = 0; begin < bytes; begin += piece) {
      reduce_piece(comm, group, static_cast<std::byte*>(data) + begin, std::min(piece, bytes - begin),
                   detail::comm::combiner(dtype, reduction));
    }
  }

  void exchange(std::span<const detail::Transfer> sends,
                std::span<const detail::Transfer> receives) override {
    using detail::comm::check_mpi;
    detail::comm::require_mpi();
    requests_.clear();
    const auto start = [&](const char* name, auto function, std::span<const detail::Transfer> transfers) {
      constexpr Index longest = Index{1} << 30;  // MPI counts in int
      for (const auto& [peer, data, bytes] : transfers) {
        for (Index begin = 0; begin < bytes; begin += longest) {
          const auto count = static_cast<int>(std::min(longest, bytes - begin));
          check_mpi(name,
                    function(data + begin, count, MPI_BYTE, peer, 0, all_.handle, &requests_.emplace_back()));
        }
      }
    };
    start("MPI_Irecv", MPI_Irecv, receives);
    start("MPI_Isend", MPI_Isend, sends);
    check_mpi("MPI_Waitall",
              MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE));
  }

  void post(detail::Posting& message) override {
    const auto [peer, data, bytes] = message.transfer;
    if (bytes > std::numeric_limits<int>::max())
      detail::fail("tgraph::MpiCommunicator: a message of ", bytes,
                   " bytes is past MPI's limit of 2 GiB. Give the pipeline more micro-batches.");
    const auto count = static_cast<int>(bytes), tag = static_cast<int>(message.topic);
    static_assert(sizeof(MPI_Request) <= sizeof message.handle);
    auto* const request = new (message.handle) MPI_Request(MPI_REQUEST_NULL);
    message.is_send ? detail::comm::check_mpi(
                          "MPI_Isend", MPI_Isend(data, count, MPI_BYTE, peer, tag, all_.handle, request))
                    : detail::comm::check_mpi(
                          "MPI_Irecv", MPI_Irecv(data, count, MPI_BYTE, peer, tag, all_.handle, request));
    message.is_done = false;
  }

  bool complete(detail::Posting& message, bool waits) override {
    if (message.is_done) return true;
    int is_done = 1;
    MPI_Request* const request = std::launder(reinterpret_cast<MPI_Request*>(message.handle));
    waits ? detail::comm::check_mpi("MPI_Wait", MPI_Wait(request, MPI_STATUS_IGNORE))
          : detail::comm::check_mpi("MPI_Test", MPI_Test(request, &is_done, MPI_STATUS_IGNORE));
    return message.is_done = is_done != 0;
  }

  void withdraw(detail::Posting& message) noexcept override {
    MPI_Request* const request = std::launder(reinterpret_cast<MPI_Request*>(message.handle));
    if (message.is_done.exchange(true) || *request == MPI_REQUEST_NULL) return;
    MPI_Cancel(request);
    MPI_Request_free(request);
  }

  void move_on() noexcept override {
    int is_there = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, all_.handle, &is_there, MPI_STATUS_IGNORE);
  }

 private:
  struct Axis {
    std::vector<int> ranks;
    detail::Group group;
    detail::comm::OwnedComm comm;
  };

  /// The most that one message carries: a piece should fit the cache, but messages must not get tiny.
  /// A piece, one slice for each member, has the same size in every group.
  [[nodiscard]] Index slice_bytes(int members) const {
    constexpr Index piece = Index{1} << 20;
    constexpr Index least = Index{16} << 10;
    const Index whole = std::max(detail::round_up(piece / size(), detail::alignment), least);
    return whole * (size() / members);
  }

  [[nodiscard]] MPI_Comm find(detail::Group group) const {
    if (group.count == size() && group.ranks.empty()) return all_.handle;
    const auto axis = std::ranges::find(axes_, group, &Axis::group);
    return axis == axes_.end() ? MPI_COMM_NULL : axis->comm.handle;
  }

  // MPI_Allreduce promises neither an order of summation nor NaN from max and min, and it allocates. So
  // MPI only moves bytes: each member collects one slice from all, reduces it and hands it back out.
  void reduce_piece(MPI_Comm comm, detail::Group group, std::byte* data, Index bytes,
                    detail::comm::Combine combine) {
    using namespace detail::comm;
    const Slice own = slice_of(bytes, group.count, group.position(rank()));
    const Index own_bytes = own.end - own.begin;
    for (int place = 0; place < group.count; ++place) {
      const Slice slice = slice_of(bytes, group.count, place);
      const auto i = static_cast<std::size_t>(place);
      slice_sizes_[i] = static_cast<int>(slice.end - slice.begin);
      slice_offsets_[i] = static_cast<int>(slice.begin);
      inbox_sizes_[i] = static_cast<int>(own_bytes);
      inbox_offsets_[i] = static_cast<int>(own_bytes * place);
    }
    std::byte* inbox = inbox_.data();
    check_mpi("MPI_Alltoallv",
              MPI_Alltoallv(data, slice_sizes_.data(), slice_offsets_.data(), MPI_BYTE, inbox,
                            inbox_sizes_.data(), inbox_offsets_.data(), MPI_BYTE, comm));
    if (own.begin != 0) std::memcpy(data + own.begin, inbox, static_cast<std::size_t>(own_bytes));
    for (int place = 1; place < group.count; ++place)
      combine(data + own.begin, inbox + own_bytes * place, own_bytes);
    check_mpi("MPI_Allgatherv", MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, data, slice_sizes_.data(),
                                               slice_offsets_.data(), MPI_BYTE, comm));
  }

  detail::comm::OwnedComm all_;
  std::list<Axis> axes_;
  std::vector<MPI_Request> requests_;
  std::vector<std::byte> inbox_;  // this rank's slice of a piece, from each member in turn
  std::vector<int> slice_sizes_, slice_offsets_, inbox_sizes_, inbox_offsets_;
};

}  // namespace tgraph
