// Checks on the values of flags, and the frame of a program that ends a failure with one message.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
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

/// CLI11 takes an empty value for none, so that `--save "$UNSET"` would train and save nothing.
template <class Value>
CLI::Option* add_word(CLI::App& command, const char* flag, Value& value, const char* kind, const char* help) {
  const auto check = [](const std::string& word) {
    return std::string(word.empty() ? "the value is empty." : "");
  };
  return command.add_option(flag, value, help)->type_name(kind)->check(check);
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
