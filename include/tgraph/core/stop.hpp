// Cancelling a run from another thread.
#pragma once

#include <concepts>
#include <tgraph/core/error.hpp>

namespace tgraph {

/// What a run throws after its token has asked it to stop.
class Cancelled : public Error {
 public:
  using Error::Error;
};

/// Refers to a `std::stop_token`, or to anything else whose `stop_requested()` several threads may call at
/// once. By default, it never stops.
class StopToken {
 public:
  StopToken() = default;

  template <class Token>
    requires(!std::same_as<Token, StopToken>) && requires(const Token& token) { token.stop_requested(); }
  StopToken(const Token& token)
      : token_(&token),
        ask_([](const void* of) -> bool { return static_cast<const Token*>(of)->stop_requested(); }) {}

  [[nodiscard]] bool stop_requested() const { return ask_ != nullptr && ask_(token_); }

 private:
  const void* token_ = nullptr;
  bool (*ask_)(const void*) = nullptr;
};

namespace detail {

[[noreturn, gnu::noinline]] inline void cancel() { throw Cancelled("tgraph: the run was cancelled."); }

}  // namespace detail
}  // namespace tgraph
