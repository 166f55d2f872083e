// Turns Ctrl-C, or a scheduler's SIGTERM, into a request to save and stop.
#pragma once

#include <atomic>
#include <csignal>

namespace gpt {

inline std::atomic<int> caught_signal = 0;

/// A second signal of the same kind ends the program at once.
inline void catch_interrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int number) { caught_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

/// What shells report for a program that the signal ended, or 0 if none came.
inline int status_after_signal() { return caught_signal == 0 ? 0 : 128 + caught_signal; }

}  // namespace gpt
