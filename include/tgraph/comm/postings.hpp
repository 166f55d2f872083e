// Messages that are posted one after another, and awaited together.
#pragma once

#include <tgraph/comm/communicator.hpp>

namespace tgraph::detail {

class Postings {
 public:
  /// With room for `most` at a time, so that posting allocates nothing.
  explicit Postings(Transport* ranks = nullptr, int most = 0)
      : ranks_(ranks), all_(static_cast<std::size_t>(most)) {}

  void send(const Transfer& transfer, Topic topic) { post(transfer, true, topic); }
  void receive(const Transfer& transfer, Topic topic) { post(transfer, false, topic); }

  /// Returns whether all are done, and then forgets them. With `waits`, they are.
  bool complete(bool waits = true) {
    for (; done_ < posted_; ++done_) {
      if (!ranks_->complete(all_[done_], waits)) return false;
    }
    done_ = posted_ = 0;
    return true;
  }

  void withdraw() noexcept {
    for (; done_ < posted_; ++done_) ranks_->withdraw(all_[done_]);
    done_ = posted_ = 0;
  }

 private:
  void post(const Transfer& transfer, bool is_send, Topic topic) {
    Posting& message = all_[posted_++];
    message.transfer = transfer;
    message.is_send = is_send;
    message.topic = topic;
    ranks_->post(message);
  }

  Transport* ranks_;
  std::vector<Posting> all_;
  std::size_t posted_ = 0, done_ = 0;
};

}  // namespace tgraph::detail
