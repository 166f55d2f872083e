// Checks on the values of flags, and the frame of a program that ends a failure with one message.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <string>

#include "error.hpp"

namespace common {

/// Writes the number anew, because CLI11 would read 010 as octal.
inline CLI::Validator integer_from(std::uint64_t least,
                                   std::uint64_t most = std::numeric_limits<std::int32_t>::max()) {
  const auto check = [=](std::string& word) {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size() || value < least || value > most) {
      return text("'", word, "' is not an integer from ", least, " to ", most, ".");
    }
    word = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

inline CLI::Validator number_below(double limit = std::numeric_limits<double>::infinity()) {
  const auto check = [=](const std::string& word) {
    char* end = nullptr;
    const double value = std::strtod(word.c_str(), &end);
    if (!word.empty() && *end == 0 && value >= 0 && value < limit) return std::string();
    return text("'", word, "' is not a finite number of at least 0",
                std::isinf(limit) ? "" : text(" and below ", limit), ".");
  };
  return {check, ""};
}

/// CLI11 takes an empty value for none, so that `--save "$UNSET"` would train and save nothing.
template <class Value>
CLI::Option* add_word(CLI::App& command, const char* flag, Value& value, const char* kind, const char* help) {
  const auto check = [](const std::string& word) {
    return std::string(word.empty() ? "the value is empty." : "");
  };
  return command.add_option(flag, value, help)->type_name(kind)->check(check);
}

/// For the members of `flags` that have their names.
void add_optimizer_flags(CLI::App& command, auto& flags) {
  command.add_option("--optimizer", flags.optimizer, "With the arithmetic of PyTorch, or else of its paper")
      ->check(CLI::IsMember({"adamw", "adamw8", "adam", "amsgrad", "sgd", "momentum", "nesterov", "rmsprop",
                             "adagrad", "lion", "lamb"}));
  command.add_option("--lr", flags.lr, "The learning rate")->check(number_below());
  command
      .add_option("--weight-decay", flags.weight_decay,
                  "On matrices only; 0.01 for adamw, adamw8 and lamb, otherwise 0")
      ->check(number_below());
  command.add_option("--clip", flags.clip, "The most that the gradient norm may be; 0 is off")
      ->check(number_below());
  command.add_flag("--one-pass", flags.one_pass,
                   "If memory is short, update with no pass for the gradient's norm. It is faster, but a "
                   "step that is not finite may change some weights");
  command.add_option("--warmup", flags.warmup, "Steps over which the rate rises to --lr")
      ->transform(integer_from(0));
  command.add_option("--schedule", flags.schedule, "What the rate does after that, until --steps")
      ->check(CLI::IsMember({"constant", "cosine"}));
  command
      .add_option("--zero", flags.zero,
                  "Shard over dp: 1 the optimizer's state, 2 gradients too, 3 weights too")
      ->transform(integer_from(0, 3));
}

/// Parses the command line, then calls `work` unless help was asked for. Returns the exit status.
template <class Work>
int run(CLI::App& app, int argc, char** argv, const Work& work) {
#ifdef SIGXFSZ
  // A limit on file size then fails the write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
#endif
  try {
    app.parse(argc, argv);
    work();
    return EXIT_SUCCESS;
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const std::bad_alloc&) {
    std::cerr << app.get_name() << ": out of memory.\n";
  } catch (const std::exception& error) {
    std::cerr << app.get_name() << ": " << error.what() << '\n';
  }
  return EXIT_FAILURE;
}

}  // namespace common
