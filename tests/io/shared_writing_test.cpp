// Ranks that write one file between them.
#include <tgraph/comm/threads.hpp>
#include <tgraph/io/shared_writing.hpp>

#include "support/files.hpp"

using namespace tgraph;
using namespace tgraph::detail;

namespace {

constexpr int ranks = 3;
constexpr Index start = 24, bytes = 4 * hashed_block + 1000, run = 100'003;

/// The first block is on every rank, and the runs after it are on one rank each. `is_bad` makes a rank fail.
std::vector<i64> write(Communicator& own, File* file, const std::string& content, bool is_bad) {
  const auto give = [&](Index first, Index end, bool is_own, const SharedWriting::Put& put) {
    if (is_bad && first > 0) fail("bad bytes");
    for (Index at = first, next = 0; at < end; at = next) {
      next = std::min((at / run + 1) * run, end);
      if (at < hashed_block ? is_own : at / run % ranks == own.rank())
        put(at, std::as_bytes(std::span(content.begin() + at, content.begin() + next)));
    }
  };
  Verdict verdict;
  verdict.start(&own);
  const auto is_everywhere = [](Index /*first*/, Index end) { return end <= hashed_block; };
  std::vector<i64> hashes = SharedWriting(&own, file, verdict).write(start, {bytes, is_everywhere, give});
  verdict.reach();
  return hashes;
}

}  // namespace

TEST_CASE("the ranks that can open a file write it all, and one that fails leaves none waiting") {
  std::string content;
  for (Index i = 0; i < bytes; ++i) content += static_cast<char>(i % 251);
  const std::vector<std::vector<int>> choices = {{0, 1, 2}, {0, 2}, {0}};
  for (const std::vector<int>& writers : choices) {
    const test::ScratchFolder folder;
    folder.write("file", std::string(start, '-'));
    std::vector<i64> hashes;
    std::string errors[ranks];
    run_ranks(ranks, [&](Communicator& own) {
      File file = File::join(folder / "file", "file");
      File* const usable = std::ranges::count(writers, own.rank()) > 0 ? &file : nullptr;
      errors[own.rank()] = test::error_of([&] { write(own, usable, content, own.rank() == 1); });
      const std::vector<i64> found = write(own, usable, content, false);
      if (own.rank() == 1) hashes = found;
    });
    CHECK(std::ranges::count(errors, "bad bytes") == ranks);
    CHECK((folder.contents().at("file") == std::string(start, '-') + content));
    REQUIRE(hashes.size() == 5);
    CHECK(hashes[4] == hash_of(std::as_bytes(std::span(content)).subspan(4 * hashed_block)));
  }
}
