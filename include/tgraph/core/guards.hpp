// What turns the misuse of an object into an Error: use after a move, by two threads at once, or after the
// end of something that it borrows.
#pragma once

#include <atomic>
#include <memory>
#include <tgraph/core/error.hpp>

namespace tgraph::detail {

/// What a smart pointer owns. `owner` names the class that holds it.
auto& present(const auto& pointer, const char* owner) {
  if (pointer == nullptr) fail("tgraph: this ", owner, " was moved from.");
  return *pointer;
}

/// Admits one call at a time, and takes no lock. A copy is a door of its own.
class Door {
  struct Leave {
    void operator()(std::atomic<bool>* is_taken) const { is_taken->store(false, std::memory_order_release); }
  };

 public:
  using Pass = std::unique_ptr<std::atomic<bool>, Leave>;

  Door() = default;
  Door(const Door& /*other*/) noexcept {}
  Door& operator=(const Door& /*other*/) noexcept { return *this; }
  ~Door() = default;

  /// It stays taken while the result lives.
  [[nodiscard]] Pass enter(const char* owner) {
    if (is_taken_.exchange(true, std::memory_order_acquire))
      fail("tgraph: this ", owner, " is in a call already. One thread at a time may use it.");
    return Pass(&is_taken_);
  }

 private:
  std::atomic<bool> is_taken_ = false;
};

/// The base of what an application lends, so that a borrower can tell when it is gone.
class Lent {
 public:
  Lent() = default;
  Lent(const Lent& /*other*/) {}
  Lent& operator=(const Lent& /*other*/) { return *this; }  // NOLINT(bugprone-unhandled-self-assignment)
  ~Lent() = default;

 private:
  friend class Loan;
  std::shared_ptr<const void> life_ = std::make_shared<char>();
};

class Loan {
 public:
  /// Null borrows nothing.
  Loan(const Lent* lent, const char* what) : what_(lent == nullptr ? nullptr : what) {
    if (lent != nullptr) life_ = lent->life_;
  }

  void check() const {
    if (what_ != nullptr && life_.expired())
      fail("tgraph: the options' ", what_, " has been destroyed. It must outlive whatever was made with it.");
  }

 private:
  const char* what_;
  std::weak_ptr<const void> life_;
};

}  // namespace tgraph::detail
