// Sums over a group of ranks that go on beside other work. Each member collects one slice of a piece from
// all, adds in the order of the ranks, and hands it back out, so the bits are those of an all-reduce.
#pragma once

#include <cstring>
#include <tgraph/comm/combine.hpp>
#include <tgraph/comm/postings.hpp>
#include <tgraph/lower/arena.hpp>

namespace tgraph::detail {

class Reducer {
 public:
  /// `inbox` is laid out as an `Inbox`. There are at most `jobs` calls of `add` before one of `finish`.
  Reducer(Transport& ranks, Group group, std::span<std::byte> inbox, int jobs)
      : rank_(ranks.rank()), group_(group), room_(std::ssize(inbox) / Inbox::pieces) {
    jobs_.reserve(static_cast<std::size_t>(jobs));
    for (Index k = 0; Piece & piece : pieces_) {
      piece.inbox = inbox.data() + room_ * k++;
      piece.messages = Postings(&ranks, 2 * group.count);
    }
  }

  /// All members add alike, in one order. Nothing may touch the values until `finish` returns.
  void add(std::byte* data, Index bytes, DType dtype) { jobs_.push_back({data, bytes, dtype}); }

  /// Does what needs no waiting.
  void advance() {
    for (bool again = true; again;) {
      again = false;
      for (; next_job_ < jobs_.size() && begun_ < ended_ + Inbox::pieces; ++begun_) begin(at(begun_));
      for (; summed_ < begun_ && at(summed_).messages.complete(false); ++summed_) sum(at(summed_));
      for (; ended_ < summed_ && at(ended_).messages.complete(false); ++ended_) again = true;
    }
  }

  void finish() {
    for (advance(); ended_ < begun_; advance()) at(ended_).messages.complete();
    jobs_.clear();
    next_job_ = 0;
  }

  void abandon() noexcept {
    for (Piece& piece : pieces_) piece.messages.withdraw();
    jobs_.clear();
    next_job_ = begun_ = summed_ = ended_ = 0;
  }

 private:
  struct Job {
    std::byte* data = nullptr;
    Index bytes = 0;
    DType dtype = DType::f32;
  };
  struct Piece {
    Job part;
    std::byte* inbox = nullptr;
    Postings messages;
  };

  Piece& at(std::size_t number) { return pieces_[number % Inbox::pieces]; }

  /// The slice that the member at `place` sums, on its way to or from `peer`.
  [[nodiscard]] Transfer slice(const Piece& piece, int place, int peer) const {
    const auto [begin, end] = comm::slice_of(piece.part.bytes, group_.count, place);
    return {group_.member(rank_, peer), piece.part.data + begin, end - begin};
  }

  [[nodiscard]] std::byte* share(const Piece& piece, int place) const {
    return piece.inbox + room_ / group_.count * place;
  }

  void begin(Piece& piece) {
    Job& job = jobs_[next_job_];
    piece.part = {job.data, std::min(job.bytes, room_), job.dtype};
    job.data += piece.part.bytes;
    job.bytes -= piece.part.bytes;
    next_job_ += job.bytes == 0 ? 1 : 0;
    const int own = group_.position(rank_);
    for (int peer = 0; peer < group_.count; ++peer) {
      if (peer == own) continue;
      Transfer arriving = slice(piece, own, peer);
      arriving.data = share(piece, peer);
      piece.messages.receive(arriving, Topic::shares);
      piece.messages.send(slice(piece, peer, peer), Topic::shares);
    }
  }

  void sum(Piece& piece) {
    const int own = group_.position(rank_);
    const Transfer mine = slice(piece, own, own);
    const comm::Combine combine = comm::combiner(piece.part.dtype, Reduction::sum);
    // Those before this rank come first. Adding two numbers gives the same bits in either order.
    for (int place = 1; place < own; ++place) combine(share(piece, 0), share(piece, place), mine.bytes);
    for (int place = own == 0 ? 1 : 0; place < group_.count; place = std::max(place, own) + 1)
      combine(mine.data, share(piece, place), mine.bytes);
    for (int peer = 0; peer < group_.count; ++peer) {
      if (peer == own) continue;
      piece.messages.receive(slice(piece, peer, peer), Topic::sums);
      piece.messages.send(slice(piece, own, peer), Topic::sums);
    }
  }

  int rank_;
  Group group_;
  Index room_;  // of a piece
  std::vector<Job> jobs_;
  std::size_t next_job_ = 0;
  Piece pieces_[Inbox::pieces];
  std::size_t begun_ = 0, summed_ = 0, ended_ = 0;  // pieces, since the start
};

}  // namespace tgraph::detail
