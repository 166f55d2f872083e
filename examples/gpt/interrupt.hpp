// Turns Ctrl-C, a closed terminal or pipe, or a scheduler's signal into a request to save and stop.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace gpt {

inline std::atomic<int> caught_signal = 0;

/// A second Ctrl-C or SIGTERM ends the program at once, unless it is an echo: `timeout` sends each signal
/// twice.
inline void on_signal(int number) {
  constexpr std::int64_t echo_ms = 250;
  static std::atomic<std::int64_t> asked_ms = 0;
  int first = 0;
  caught_signal.compare_exchange_strong(first, number);
  if (number != SIGINT && number != SIGTERM) return;
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const std::int64_t now_ms = 1 + time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  std::int64_t before_ms = 0;
  if (asked_ms.compare_exchange_strong(before_ms, now_ms) || now_ms - before_ms < echo_ms) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

inline void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXCPU, SIGUSR1, SIGUSR2}) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // under nohup
    action = {};
    action.sa_handler = on_signal;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

/// What shells report for a program that the signal ended, or 0 if none came.
inline int status_after_signal() { return caught_signal == 0 ? 0 : 128 + caught_signal; }

}  // namespace gpt
