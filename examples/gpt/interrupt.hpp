// Turns Ctrl-C, a closed terminal or pipe, or a scheduler's signal into a request to save and stop.
#pragma once

#include <atomic>
#include <csignal>

namespace gpt {

inline std::atomic<int> caught_signal = 0;

/// A second Ctrl-C or SIGTERM ends the program at once. The others may come again with nobody asking.
inline void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXCPU, SIGUSR1, SIGUSR2}) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // under nohup
    action = {};
    action.sa_handler = [](int caught) {
      int first = 0;
      caught_signal.compare_exchange_strong(first, caught);
    };
    action.sa_flags =
        static_cast<int>(SA_RESTART | (number == SIGINT || number == SIGTERM ? SA_RESETHAND : 0));
    sigaction(number, &action, nullptr);
  }
}

/// What shells report for a program that the signal ended, or 0 if none came.
inline int status_after_signal() { return caught_signal == 0 ? 0 : 128 + caught_signal; }

}  // namespace gpt
