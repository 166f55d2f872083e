// Keeps ids in a file that has no name, so that it goes when the process does.
#include "id_list.hpp"

#define XXH_INLINE_ALL
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace gpt {
namespace {

/// Not /tmp, which is often held in memory.
std::string folder() {
  const char* const given = std::getenv("TMPDIR");
  if (given != nullptr && *given != 0) return given;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

void check(bool succeeded) {
  if (succeeded) return;
  const std::string cause = std::generic_category().message(errno);
  fail("cannot keep the data's tokens in ", folder(), ": ", cause, ". TMPDIR names another folder.");
}

}  // namespace

void IdList::append(std::span<const i64> ids) {
  for (const i64 id : ids) {
    if (std::ssize(last_) == most_in_memory) store_last();
    last_.push_back(static_cast<std::int32_t>(id));
  }
}

void IdList::store_last() {
  if (!file_) {
    std::string path = folder() + "/gpt-tokens-XXXXXX";
    const int descriptor = mkstemp(path.data());
    check(descriptor >= 0 && unlink(path.c_str()) == 0);
    file_ = {fdopen(descriptor, "w+b"), [](std::FILE* file) { return std::fclose(file); }};
    check(file_ != nullptr);
  }
  check(std::fwrite(last_.data(), sizeof last_[0], last_.size(), file_.get()) == last_.size() &&
        std::fflush(file_.get()) == 0);
  stored_ += std::ssize(last_);
  last_.clear();
}

std::vector<i64> IdList::read(Index first, Index count) const {
  constexpr Index width = sizeof last_[0];
  const Index from_file = std::clamp<Index>(stored_ - first, 0, count);
  std::vector<std::int32_t> ids(static_cast<std::size_t>(count));
  if (from_file > 0)
    check(pread(fileno(file_.get()), ids.data(), static_cast<std::size_t>(from_file * width),
                first * width) == from_file * width);
  if (from_file < count)
    std::copy_n(last_.begin() + (first + from_file - stored_), count - from_file, ids.begin() + from_file);
  return {ids.begin(), ids.end()};
}

std::uint64_t IdList::hash() const {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (Index first = 0; first < size(); first += most_in_memory) {
    const std::vector<i64> ids = read(first, std::min(most_in_memory, size() - first));
    XXH3_64bits_update(&state, ids.data(), ids.size() * sizeof(i64));
  }
  return XXH3_64bits_digest(&state);
}

}  // namespace gpt
