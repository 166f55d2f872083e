// Messages between the threads of `run_ranks`. Whoever posts the second half of a pair makes the copy.
#pragma once

#include <mutex>
#include <tgraph/comm/communicator.hpp>

namespace tgraph::detail::comm {

/// The messages to one rank that have not met their other half.
class Mailbox {
 public:
  /// `sender` is the rank whose bytes they are. Throws if the two halves differ in size.
  void post(Posting& message, int sender) {
    const std::lock_guard lock(mutex_);
    message.sender = sender;
    message.next = nullptr;
    Posting** const place = find([&](const Posting& other) {
      return other.is_send != message.is_send && other.topic == message.topic && other.sender == sender;
    });
    if (*place == nullptr) {
      message.is_done = false;
      *place = &message;
      return;
    }
    Posting& other = **place;
    const Transfer from = (message.is_send ? message : other).transfer;
    const Transfer to = (message.is_send ? other : message).transfer;
    if (from.bytes != to.bytes)
      fail("tgraph::run_ranks: rank ", sender, " sends ", from.bytes, " bytes where ", to.bytes,
           " are awaited. Every rank must make the same calls.");
    std::copy_n(from.data, from.bytes, to.data);
    *place = other.next;
    other.is_done = true;
  }

  void withdraw(Posting& message) {
    const std::lock_guard lock(mutex_);
    Posting** const place = find([&](const Posting& other) { return &other == &message; });
    if (*place == nullptr) return;
    *place = message.next;
    message.is_done = true;
  }

 private:
  /// The link to the first that fits, or else the list's end.
  template <class Fits>
  Posting** find(const Fits& fits) {
    Posting** place = &first_;
    while (*place != nullptr && !fits(**place)) place = &(*place)->next;
    return place;
  }

  std::mutex mutex_;
  Posting* first_ = nullptr;
};

}  // namespace tgraph::detail::comm
