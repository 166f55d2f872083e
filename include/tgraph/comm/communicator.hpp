// A rank's connection to the other ranks of a mesh, whether they are threads or processes.
#pragma once

#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>

namespace tgraph {
namespace detail {

/// One axis of a row-major mesh: the ranks that differ from this one only in `(rank / stride) % count`.
struct Group {
  int stride = 1;
  int count = 1;

  /// Where `rank` stands in its group.
  [[nodiscard]] constexpr int position(int rank) const { return rank / stride % count; }
  /// The rank that stands at `place` in the group of `rank`.
  [[nodiscard]] constexpr int member(int rank, int place) const {
    return rank + (place - position(rank)) * stride;
  }

  friend constexpr bool operator==(Group, Group) = default;
};

inline void check_group(const char* call, Group group, int ranks) {
  if (group.stride < 1 || group.count < 1 || ranks % (Index{group.stride} * group.count) != 0) {
    fail("tgraph::", call, ": a group of ", group.count, " ranks at stride ", group.stride,
         " is not an axis of a mesh of ", ranks, " ranks.");
  }
}

inline void check_all_reduce(Group group, int ranks, const void* data, Index count, Reduction reduction) {
  check_group("all_reduce", group, ranks);
  if (count < 0) fail("tgraph::all_reduce: the count is ", count, "; it must not be negative.");
  if (count > 0 && data == nullptr) fail("tgraph::all_reduce: the buffer of ", count, " elements is null.");
  if (reduction == Reduction::none) fail("tgraph::all_reduce: the reduction must be sum, max or min.");
}

}  // namespace detail

/// Get one from `run_ranks`, or make an `MpiCommunicator`. Users read `rank()` and `size()`; the rest, and
/// deriving from it, is for the library. All ranks call each collective at the same point, each for its own
/// group.
class Communicator {
 public:
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// How many ranks share this process's threads.
  [[nodiscard]] virtual int ranks_in_process() const { return 1; }

  /// Readies `group` for use. Collective, and may allocate. A group of one rank or of all needs no call.
  virtual void prepare(detail::Group group) { detail::check_group("prepare", group, size_); }

  /// Replaces each element by its reduction over the group, taken in rank order, so that every rank and
  /// every kind of communicator gets the same bits. Max and min propagate NaN; integer sums wrap; for
  /// bool, sum and max are "or" and min is "and". Groups may differ in `count`. Allocates nothing (what MPI
  /// does inside its calls is its own affair).
  virtual void all_reduce(detail::Group group, void* data, Index count, DType dtype,
                          detail::Reduction reduction) = 0;

 protected:
  Communicator(int rank, int size) : rank_(rank), size_(size) {}

 private:
  int rank_;
  int size_;
};

}  // namespace tgraph
