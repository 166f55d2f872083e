// Checks writes and formats plans.
#include "files.hpp"

#include <cerrno>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <system_error>
#include <tgraph/io/staged_files.hpp>

namespace common {
namespace {

namespace fs = std::filesystem;

/// Either may be yet to be made. A device or a pipe loses nothing by being written to twice.
bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  if (fs::exists(a, ignored)) return fs::is_regular_file(a, ignored) && fs::equivalent(a, b, ignored);
  const fs::path resolved = fs::weakly_canonical(fs::absolute(a), ignored);
  return !resolved.empty() && resolved == fs::weakly_canonical(fs::absolute(b), ignored);
}

}  // namespace

void check_written(std::ostream& file, const std::string& path) {
  if (!file.flush()) fail("cannot write ", path, ": ", std::generic_category().message(errno), ".");
}

void write_file(const std::string& path, const std::string& content) {
  std::error_code ignored;
  // A device, a pipe or a link is written through: a rename would put a file in its place.
  if (const fs::file_status status = fs::symlink_status(path, ignored);
      fs::exists(status) && !fs::is_regular_file(status)) {
    std::ofstream file(path);
    return check_written(file << content, path);
  }
  tgraph::write_file(path, content);
}

void flush_output() {
  if (!std::cout.flush()) fail("cannot write to standard output.");
}

void write_plan(const std::string& path, const tgraph::Plan& plan) {
  nlohmann::json json = {{"activation_bytes", plan.activation_bytes},
                         {"unchunked_activation_bytes", plan.unchunked_activation_bytes},
                         {"state_bytes", plan.state_bytes},
                         {"collectives", nlohmann::json::array()}};
  for (const tgraph::Collective& each : plan.collectives) {
    json["collectives"].push_back(
        {{"kind", each.kind}, {"axis", each.axis}, {"of", each.of}, {"bytes", each.bytes}});
  }
  write_file(path, json.dump(2) + '\n');
}

void Claims::keep(const char* flag, const fs::path& path) { files_.emplace_back(flag, path); }

void Claims::overwrite(const char* flag, const fs::path& path) {
  for (const auto& [owner, file] : files_) {
    if (same_file(path, file)) fail(flag, " ", path.string(), " would overwrite a file of ", owner, ".");
  }
  keep(flag, path);
}

}  // namespace common
