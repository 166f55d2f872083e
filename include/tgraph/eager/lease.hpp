// A counter that moves on when an eager context ends, and that outlives it, so that its Values can tell.
#pragma once

#include <forward_list>
#include <mutex>
#include <tgraph/graph/op.hpp>

namespace tgraph::detail {

class Lease {
 public:
  Lease() {
    const std::lock_guard lock(spare().mutex);
    if (spare().counters.empty()) spare().counters.push_front(0);
    own_.splice_after(own_.before_begin(), spare().counters, spare().counters.before_begin());
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    ++own_.front();
    const std::lock_guard lock(spare().mutex);
    spare().counters.splice_after(spare().counters.before_begin(), own_);
  }

  [[nodiscard]] Epoch epoch() const { return {&own_.front(), own_.front()}; }

 private:
  struct Spare {
    std::mutex mutex;
    std::forward_list<std::uint64_t> counters;
  };

  static Spare& spare() {
    static Spare all;
    return all;
  }

  std::forward_list<std::uint64_t> own_;
};

}  // namespace tgraph::detail
