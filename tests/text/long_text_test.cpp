// A text that is tokenized in windows gets the ids that it gets whole.
#include <random>
#include <tgraph/text/long_text.hpp>
#include "text/fixtures.hpp"

using namespace tgraph;
using test::BpeFolder, test::WordPieceFolder;

namespace {

/// Runs of each word, now and then longer than a window.
void check_windows(const Tokenizer& tokenizer, const std::vector<std::string>& words) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    std::mt19937 random(seed);
    std::string text;
    while (text.size() < 40000) {
      const std::string& word = words[random() % words.size()];
      for (auto count = random() % 900 == 0 ? random() % 3000 : 1 + random() % 3; count > 0; --count)
        text += word;
    }
    std::vector<i64> ids;
    int calls = 0;
    const detail::tokenizing::Windows::Listener listener = [&](std::span<const i64> more) {
      ids.insert(ids.end(), more.begin(), more.end());
      ++calls;
    };
    detail::tokenizing::Windows windows(tokenizer, listener, 2048);
    for (std::size_t at = 0; at < text.size(); at += 337) windows.add(std::string_view(text).substr(at, 337));
    windows.finish();
    CAPTURE(seed);
    CHECK((ids == tokenizer.encode(text)));
    CHECK(calls > 2);
  }
}

TEST_CASE_METHOD(BpeFolder, "windows: BPE and bytes", "[text]") {
  const std::vector<std::string> words = {"a", "bc", " ", "1", "'s", "é", "\r\n", "\u00A0", "!"};
  check_windows(separate(), {"a", "bc", " ", "1", "abc a1 abc a1 abc a1 abc a1 abc", "<|endoftext|>"});
  check_windows(single(), words);
  check_windows(single(R"({"pre_tokenizer": {"add_prefix_space": true}})"), words);
  check_windows(Tokenizer::bytes(), {"a", "\x80", "\xFF", "é"});
}

TEST_CASE_METHOD(WordPieceFolder, "windows: WordPiece, with tokens around the text", "[text]") {
  check_windows(single(), {"a", "b", " ", " the ", ",", "É", "中"});
}

TEST_CASE_METHOD(BpeFolder, "encode_file names a bad byte by its place in the file", "[text]") {
  std::string text;
  while (text.size() < 700'000) text += "abc a1 ";
  folder.write("text", text + "\xFF");
  const Tokenizer tokenizer = single();
  CHECK_THROWS_WITH(encode_file(tokenizer, folder / "text", [](std::span<const i64> /*ids*/) {}),
                    Catch::Matchers::ContainsSubstring("byte offset " + std::to_string(text.size())));
}

}  // namespace
