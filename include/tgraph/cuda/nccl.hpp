// Ranks as MPI processes with a GPU each, whose tensors move by NCCL (the CMake target tgraph::nccl). Any C++
// compiler takes this header.
#pragma once

#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <tgraph/comm/alarm.hpp>
#include <tgraph/comm/mpi.hpp>
#include <tgraph/comm/verdict.hpp>
#include <tgraph/cuda/status.hpp>

static_assert(NCCL_VERSION_CODE >= 21800,
              "tgraph::NcclCommunicator needs NCCL 2.18 or later, for ncclCommSplit");

namespace tgraph {

/// Construction is collective. What the ranks say to each other about sizes and errors goes over MPI. Sums
/// are in NCCL's order, and its maximum and minimum need not propagate NaN.
///
/// A failure that NCCL reports is an Error on that rank, then and at every later collective: call MPI_Abort.
/// Where nothing can be thrown, because a call or a kernel does not end, the process prints the cause and
/// exits with 1.
class NcclCommunicator final : public Communicator {
 public:
  /// `ordinal` is this rank's GPU, which no other rank may have. `timeout` has to be longer than any one run
  /// of a program.
  NcclCommunicator(MPI_Comm comm, int ordinal, std::chrono::seconds timeout = std::chrono::minutes(10))
      : Communicator(detail::comm::query_mpi(comm, MPI_Comm_rank),
                     detail::comm::query_mpi(comm, MPI_Comm_size)),
        host_(comm),
        ordinal_(ordinal),
        timeout_(std::min<std::chrono::seconds>(timeout, std::chrono::years(100))),
        alarm_([this] { end_process(); }) {
    // A rank that threw by itself would leave the others waiting in NCCL.
    ncclUniqueId id{};
    run_together(&host_, [&] {
      if (timeout.count() <= 0)
        detail::fail(name, "the timeout is ", timeout.count(), " s; it must be positive.");
      int version = 0;
      check(ncclGetVersion(&version), "ncclGetVersion");
      if (version < 21800) {
        const int major = version < 10000 ? 1000 : 10000;  // its unit grew in 2.9
        detail::fail(name, "it needs NCCL 2.18 or later, but the library that was loaded is ",
                     version / major, ".", version % major / 100, ".", version % 100, ".");
      }
      detail::cuda::check(cudaSetDevice(ordinal), "cudaSetDevice");
      if (rank() == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    });
    host_.all_reduce({1, size()}, &id, sizeof id / sizeof(i32), DType::i32, Reduction::sum);
    add_axis({1, size()}, "ncclCommInitRank",
             [&](ncclComm_t* made) { return ncclCommInitRank(made, size(), id, rank()); });
  }

  /// It waits for NCCL no longer than `grace`, since the other ranks may never come.
  ~NcclCommunicator() override {
    alarm_.clear();
    start_aborts();
    const auto deadline = std::chrono::steady_clock::now() + grace;
    for (const Axis& axis : axes_) {
      if (axis.aborted.valid()) axis.aborted.wait_until(deadline);
    }
  }

  void prepare(detail::Group group) override {
    check_health();
    host_.prepare(group);
    if (group.count == 1 || find(group) != nullptr) return;
    add_axis(group, "ncclCommSplit", [&](ncclComm_t* part) {
      return ncclCommSplit(all(), group.member(rank(), 0), group.position(rank()), part, nullptr);
    });
  }

  void all_reduce(detail::Group group, void* data, Index count, DType dtype, Reduction reduction) override {
    check_health();
    host_.all_reduce(group, data, count, dtype, reduction);
  }
  void exchange(std::span<const detail::Transfer> sends,
                std::span<const detail::Transfer> receives) override {
    check_health();
    host_.exchange(sends, receives);
  }

  void post(detail::Posting& message) override { host_.post(message); }
  bool complete(detail::Posting& message, bool waits) override { return host_.complete(message, waits); }
  void withdraw(detail::Posting& message) noexcept override { host_.withdraw(message); }
  void move_on() noexcept override { host_.move_on(); }

  [[nodiscard]] bool reaches_device() const override { return true; }

  void all_reduce_on(void* stream, detail::Group group, void* data, Index count, DType dtype,
                     Reduction reduction) override {
    using enum Reduction;
    detail::check_all_reduce(group, size(), data, count, reduction);
    if (group.count == 1 || group.place(rank()) < 0 || count == 0) return;
    constexpr ncclDataType_t types[] = {ncclFloat32, ncclFloat64,  ncclInt32,  ncclInt64,
                                        ncclUint8,   ncclBfloat16, ncclFloat16};
    ncclRedOp_t op = reduction == product                   ? ncclProd
                     : reduction == min || reduction == all ? ncclMin
                                                            : ncclMax;
    if (reduction == sum && dtype != DType::boolean) op = ncclSum;
    begin_call();
    check(ncclAllReduce(data, data, static_cast<std::size_t>(count), types[static_cast<int>(dtype)], op,
                        find(group), static_cast<cudaStream_t>(stream)),
          "ncclAllReduce");
  }

  // NCCL's own gathers and scatters need equal shards. Sends and receives do not.
  void exchange_on(void* stream, std::span<const detail::Transfer> sends,
                   std::span<const detail::Transfer> receives) override {
    ncclResult_t status = ncclSuccess;
    const auto start = [&](auto function, std::span<const detail::Transfer> transfers) {
      for (const auto& [peer, data, bytes] : transfers) {
        if (status == ncclSuccess)
          status = function(data, static_cast<std::size_t>(bytes), ncclUint8, peer, all(),
                            static_cast<cudaStream_t>(stream));
      }
    };
    begin_call();
    check(ncclGroupStart(), "ncclGroupStart");
    start(ncclSend, sends);
    start(ncclRecv, receives);
    const ncclResult_t ended = ncclGroupEnd();
    check(status, "ncclSend or ncclRecv");
    check(ended, "ncclGroupEnd");
  }

  void wait_on(void* stream) override {
    const auto query = [stream] { return cudaStreamQuery(static_cast<cudaStream_t>(stream)); };
    alarm_.set(timeout_);
    cudaError_t status = cudaErrorNotReady;
    while (status == cudaErrorNotReady && !has_failed_) {
      std::this_thread::yield();  // to NCCL's own threads
      status = query();
      for (const Axis& axis : axes_) {
        ncclResult_t error = ncclSuccess;
        note(ncclCommGetAsyncError(axis.comm, &error), "ncclCommGetAsyncError");
        if (error != ncclInProgress) note(error, "a collective");
      }
    }
    // An exception would free memory on its way, and that waits for the kernels, which wait for their peers.
    if (has_failed_) {
      alarm_.set(grace);
      start_aborts();
      while (query() == cudaErrorNotReady) std::this_thread::yield();
    }
    alarm_.clear();
    check_health();
    detail::cuda::check(status, "a kernel");
  }

 private:
  static constexpr const char* name = "tgraph::NcclCommunicator: ";
  static constexpr std::chrono::seconds grace{5};

  struct Axis {
    std::vector<int> ranks;
    detail::Group group;
    ncclComm_t comm = nullptr;  // null once it is aborted
    std::future<void> aborted;
  };

  /// Keeps the first failure.
  void note(ncclResult_t status, const char* call) {
    if (status == ncclSuccess || has_failed_) return;
    failure_ = detail::text(name, call, " failed on rank ", rank(), ": ", ncclGetErrorString(status), ". ",
                            ncclGetLastError(nullptr));
    has_failed_ = true;
  }

  void check_health() const {
    if (has_failed_) detail::fail(failure_);
  }

  void check(ncclResult_t status, const char* call) {
    note(status, call);
    check_health();
  }

  // NCCL connects to a peer when it first needs it, and a launch blocks when the stream is full.
  void begin_call() {
    check_health();
    alarm_.set(timeout_);
  }

  void add_axis(detail::Group group, const char* call, const auto& make) {
    ncclComm_t comm = nullptr;
    begin_call();
    const ncclResult_t status = make(&comm);
    alarm_.clear();
    check(status, call);
    Axis& axis = axes_.emplace_back();
    axis.comm = comm;
    axis.ranks.assign(group.ranks.begin(), group.ranks.end());
    axis.group = {group.stride, group.count, axis.ranks};
  }

  // ncclCommAbort ends its communicator's kernels at once. But it may then wait for those of the others, for
  // the machine's other ranks, and for the graphs that hold it to be destroyed. So each gets a thread.
  void start_aborts() noexcept {
    for (Axis& axis : axes_) {
      if (axis.comm == nullptr) continue;
      try {
        std::packaged_task<void()> task([comm = std::exchange(axis.comm, nullptr), ordinal = ordinal_] {
          static_cast<void>(cudaSetDevice(ordinal));
          static_cast<void>(ncclCommAbort(comm));
        });
        axis.aborted = task.get_future();
        std::thread(std::move(task)).detach();
      } catch (const std::exception&) {
        return;  // with no thread to be had, they stay until the process ends
      }
    }
  }

  // On the alarm's thread, which may not call MPI_Abort. The launcher ends the other ranks.
  [[noreturn]] void end_process() const {
    const std::string cause =
        has_failed_
            ? detail::text(failure_, "\n", name, "its kernels did not stop, so the process ends.\n")
            : detail::text(name, "rank ", rank(), " has waited longer than its timeout of ", timeout_.count(),
                           " s, so the process ends. Another rank or the network may have failed. ",
                           ncclGetLastError(nullptr), "\n");
    std::fputs(cause.c_str(), stderr);
    std::_Exit(EXIT_FAILURE);
  }

  [[nodiscard]] ncclComm_t all() const { return axes_.front().comm; }

  [[nodiscard]] ncclComm_t find(detail::Group group) const {
    if (group.count == size() && group.ranks.empty()) return all();
    const auto axis = std::ranges::find(axes_, group, &Axis::group);
    return axis == axes_.end() ? nullptr : axis->comm;
  }

  MpiCommunicator host_;
  int ordinal_;
  std::chrono::seconds timeout_;
  std::list<Axis> axes_;  // the first has all ranks
  std::string failure_;
  std::atomic<bool> has_failed_ = false;  // after which the alarm's thread may read `failure_`
  detail::Alarm alarm_;
};

}  // namespace tgraph
