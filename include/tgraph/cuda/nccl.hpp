// Ranks as MPI processes with a GPU each, whose tensors move by NCCL (the CMake target tgraph::nccl). Any C++
// compiler takes this header.
#pragma once

#include <nccl.h>

#include <memory>
#include <tgraph/comm/mpi.hpp>
#include <tgraph/comm/verdict.hpp>
#include <tgraph/cuda/status.hpp>

namespace tgraph {

/// Construction is collective. What the ranks say to each other about sizes and errors goes over MPI. Sums
/// are in NCCL's order, and its maximum and minimum need not propagate NaN.
class NcclCommunicator final : public Communicator {
 public:
  /// `ordinal` is this rank's GPU, which no other rank may have.
  NcclCommunicator(MPI_Comm comm, int ordinal)
      : Communicator(detail::comm::query_mpi(comm, MPI_Comm_rank),
                     detail::comm::query_mpi(comm, MPI_Comm_size)),
        host_(comm) {
    // A rank that threw by itself would leave the others waiting in NCCL.
    ncclUniqueId id{};
    detail::run_together(&host_, [&] {
      detail::cuda::check(cudaSetDevice(ordinal), "cudaSetDevice");
      if (rank() == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    });
    host_.all_reduce({1, size()}, &id, sizeof id / sizeof(i32), DType::i32, Reduction::sum);
    ncclComm_t all = nullptr;
    check(ncclCommInitRank(&all, size(), id, rank()), "ncclCommInitRank");
    all_.reset(all);
  }

  void prepare(detail::Group group) override {
    host_.prepare(group);
    if (group.count == 1 || find(group) != nullptr) return;
    ncclComm_t part = nullptr;
    check(ncclCommSplit(all_.get(), group.member(rank(), 0), group.position(rank()), &part, nullptr),
          "ncclCommSplit");
    Axis& axis = axes_.emplace_front();
    axis.comm.reset(part);
    axis.ranks.assign(group.ranks.begin(), group.ranks.end());
    axis.group = {group.stride, group.count, axis.ranks};
  }

  void all_reduce(detail::Group group, void* data, Index count, DType dtype, Reduction reduction) override {
    host_.all_reduce(group, data, count, dtype, reduction);
  }
  void exchange(std::span<const detail::Transfer> sends,
                std::span<const detail::Transfer> receives) override {
    host_.exchange(sends, receives);
  }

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
          status = function(data, static_cast<std::size_t>(bytes), ncclUint8, peer, all_.get(),
                            static_cast<cudaStream_t>(stream));
      }
    };
    check(ncclGroupStart(), "ncclGroupStart");
    start(ncclSend, sends);
    start(ncclRecv, receives);
    const ncclResult_t ended = ncclGroupEnd();
    check(status, "ncclSend or ncclRecv");
    check(ended, "ncclGroupEnd");
  }

 private:
  // To abort frees it without waiting for peers, which may have failed. No work is left when a run returns.
  struct Abort {
    void operator()(ncclComm_t comm) const { static_cast<void>(ncclCommAbort(comm)); }
  };
  using Owned = std::unique_ptr<ncclComm, Abort>;

  struct Axis {
    std::vector<int> ranks;
    detail::Group group;
    Owned comm;
  };

  static void check(ncclResult_t status, const char* call) {
    if (status != ncclSuccess)
      detail::fail("tgraph::NcclCommunicator: ", call, " failed: ", ncclGetErrorString(status), ". ",
                   ncclGetLastError(nullptr));
  }

  [[nodiscard]] ncclComm_t find(detail::Group group) const {
    if (group.count == size() && group.ranks.empty()) return all_.get();
    const auto axis = std::ranges::find(axes_, group, &Axis::group);
    return axis == axes_.end() ? nullptr : axis->comm.get();
  }

  MpiCommunicator host_;
  Owned all_;
  std::list<Axis> axes_;
};

}  // namespace tgraph
