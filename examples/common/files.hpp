// The files that every example reads and writes, with errors that name the file and the cause.
#pragma once

#include <cstdint>
#include <filesystem>
#include <ostream>
#include <string>
#include <tgraph/bind/plan.hpp>
#include <tgraph/io/read_file.hpp>
#include <vector>

#include "error.hpp"

namespace common {

/// A failure leaves a file that was there whole.
void write_file(const std::string& path, const std::string& content);

/// Flushes `file`, and fails if anything written to it was lost.
void check_written(std::ostream& file, const std::string& path);

/// The same for standard output.
void flush_output();

/// As JSON.
void write_plan(const std::string& path, const tgraph::Plan& plan);

/// The files that a command line names, so that none is lost to a slip in another flag.
class Claims {
 public:
  void keep(const char* flag, const std::filesystem::path& path);

  /// Refuses a file that is already claimed.
  void overwrite(const char* flag, const std::filesystem::path& path);

 private:
  std::vector<std::pair<const char*, std::filesystem::path>> files_;
};

}  // namespace common
