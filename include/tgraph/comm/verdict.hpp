// Bad data may lie in one rank's shard alone. If that rank threw at once, its next collective would meet
// the wrong one of its peers. So it notes the error and runs on, and all ranks throw together.
#pragma once

#include <array>
#include <string>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/core/stop.hpp>
#include <utility>

namespace tgraph {
namespace detail {

class Verdict {
 public:
  /// With no communicator, or one rank, an error is thrown at once.
  void start(Communicator* ranks) {
    ranks_ = ranks != nullptr && ranks->size() > 1 ? ranks : nullptr;
    message_.clear();
  }

  /// After an error, the work is skipped.
  void attempt(const auto& work) {
    if (!message_.empty()) return;
    try {
      work();
    } catch (const std::exception& error) {
      if (ranks_ == nullptr) throw;
      message_ = *error.what() == 0 ? "an exception with no message" : error.what();
      is_cancelled_ = dynamic_cast<const Cancelled*>(&error) != nullptr;
    }
  }

  /// Whether an error would wait for `reach`.
  [[nodiscard]] bool is_shared() const { return ranks_ != nullptr; }

  /// On this rank, so far.
  [[nodiscard]] bool has_failed() const { return !message_.empty(); }

  /// Throws, on every rank, the error of the first that had one. Collective, the first time after `start`.
  [[gnu::always_inline]] void reach() {
    if (ranks_ != nullptr) agree();
  }

 private:
  void agree() {
    Communicator& ranks = *std::exchange(ranks_, nullptr);
    const Group all{1, ranks.size()};
    i32 first = message_.empty() ? ranks.size() : ranks.rank();
    ranks.all_reduce(all, &first, 1, DType::i32, Reduction::min);
    if (first == ranks.size()) return;
    std::array<i32, 256> words{};
    auto* letters = reinterpret_cast<char*>(words.data());
    if (first == ranks.rank()) {
      message_.copy(letters, sizeof(words) - sizeof(i32) - 1);
      words.back() = is_cancelled_ ? 1 : 0;
    }
    ranks.all_reduce(all, words.data(), std::ssize(words), DType::i32, Reduction::sum);
    if (words.back() != 0) cancel();
    throw Error(letters);
  }

  Communicator* ranks_ = nullptr;
  std::string message_;
  bool is_cancelled_ = false;
};

}  // namespace detail

/// If `work` throws on any rank, this throws on all. Collective, unless `ranks` is null.
void run_together(Communicator* ranks, const auto& work) {
  detail::Verdict verdict;
  verdict.start(ranks);
  verdict.attempt(work);
  verdict.reach();
}

}  // namespace tgraph
