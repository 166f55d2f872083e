// The tokenizer on small vocabularies, whose merges show where words begin and end.
#include <gpt/tokenizer.hpp>
#include <nlohmann/json.hpp>
#include "support/files.hpp"

using namespace gpt;

namespace {

using Json = nlohmann::json;
using Pieces = std::vector<std::string>;

/// In the files' spelling, Ġ is a space, č and Ċ are CR and LF, Ã© is é, Âł is U+00A0, áłİ is U+180E.
struct Files {
  Files() {
    for (const char* token :
         {"a", "b", "c", "s", "1", "'", "!", "Ġ", "č", "Ċ", "Ã", "©", "Â", "ł", "á", "İ"}) {
      add(token);
    }
    for (const auto& [left, right] : merges) add(left + right);
    add("<|endoftext|>");
  }

  void add(const std::string& token) {
    const auto id = vocab.size();
    vocab[token] = id;
  }

  [[nodiscard]] Tokenizer separate(const std::string& start = "#version: 0.2",
                                   const std::string& newline = "\n") const {
    std::string lines = start;
    for (const auto& [left, right] : merges) lines += tgraph::detail::text(newline, left, " ", right);
    folder.write("vocab.json", vocab.dump());
    folder.write("merges.txt", lines);
    return Tokenizer(folder.path());
  }

  [[nodiscard]] Tokenizer single(const char* patch = "{}") const {
    Json json;
    json["pre_tokenizer"] = {{"type", "ByteLevel"}, {"add_prefix_space", false}};
    json["model"] = {{"type", "BPE"}, {"vocab", vocab}};
    for (const auto& [left, right] : merges) json["model"]["merges"].push_back(Json::array({left, right}));
    json.merge_patch(Json::parse(patch));
    folder.write("tokenizer.json", json.dump());
    return Tokenizer(folder.path());
  }

  tgraph::test::ScratchFolder folder;
  Json vocab = Json::object();
  std::vector<std::pair<std::string, std::string>> merges = {
      {"b", "c"}, {"a", "b"}, {"a", "a"},  {"aa", "aa"}, {"Ġ", "Ġ"},  {"Ġ", "a"}, {"a", "1"},  {"'", "s"},
      {"č", "Ċ"}, {"Ã", "©"}, {"a", "Ã©"}, {"Â", "ł"},   {"!", "Âł"}, {"á", "ł"}, {"áł", "İ"}, {"!", "áłİ"}};
};

Pieces pieces(const Tokenizer& tokenizer, std::string_view text) {
  Pieces result;
  for (const i64 id : tokenizer.encode(text)) result.push_back(tokenizer.decode(id));
  return result;
}

void check_behaviour(const Tokenizer& tokenizer) {
  const Pieces cases[] = {
      {},
      {"a", "bc"},                        // by rank, not from the left
      {"aaaa", "aa", "a"},                // from the left among equals
      {"a", "1", "a", "'s"},              // digits and contractions are words of their own
      {"b", "  ", " a", "  "},            // a run of spaces leaves its last to the next word
      {"a", "\r", "\n", "b", "\r\n"},     // and so does any other white space
      {"aé", "!", "\u00A0"},              // letters and white space beyond ASCII
      {"!\u180E"},                        // not white space since Unicode 6.3
      {"a", "  ", "<|endoftext|>", "a"},  // the text before an added token ends there
  };
  for (const Pieces& expected : cases) {
    std::string text;
    for (const std::string& piece : expected) text += piece;
    CHECK(pieces(tokenizer, text) == expected);
  }
}

TEST_CASE_METHOD(Files, "tokenizer: every layout of the files gives the same tokens", "[gpt]") {
  check_behaviour(single());
  check_behaviour(separate());
  check_behaviour(separate("\xEF\xBB\xBF#version: 0.2", "\r\n"));
  check_behaviour(separate(""));
  CHECK(separate().size() == std::ssize(vocab));
  CHECK(separate().encode("cab") == std::vector<i64>{vocab["c"], vocab["ab"]});
}

TEST_CASE_METHOD(Files, "tokenizer: tokenizer.json may spell a merge as one string", "[gpt]") {
  CHECK(pieces(single(R"({"model": {"merges": ["a b"]}})"), "abc") == Pieces{"ab", "c"});
}

TEST_CASE_METHOD(Files, "tokenizer: the longest added token wins", "[gpt]") {
  const std::vector<i64> expected{51, 50};
  CHECK(single(R"({"added_tokens": [{"id": 50, "content": "<x"}, {"id": 51, "content": "<x y>"}]})")
            .encode("<x y><x") == expected);
  folder.write("added_tokens.json", R"({"<x": 50, "<x y>": 51})");
  CHECK(separate().encode("<x y><x") == expected);
  CHECK(separate().decode(51) == "<x y>");
}

TEST_CASE_METHOD(Files, "tokenizer: a very long word takes no quadratic time", "[gpt]") {
  CHECK(separate().encode(std::string(1'000'000, 'a')).size() == 250'000);
  CHECK(separate().encode(std::string(1'000'001, ' ') + "a").size() == 500'001);
}

TEST_CASE_METHOD(Files, "tokenizer: without files, tokens are bytes", "[gpt]") {
  const Tokenizer tokenizer(folder.path());
  CHECK(tokenizer.size() == 256);
  CHECK(tokenizer.encode("a\xFF") == std::vector<i64>{97, 255});
  CHECK(tokenizer.decode(255) == "\xFF");
  CHECK_ERROR(tokenizer.decode(256), "token id 256 is out of range");
  CHECK_ERROR(tokenizer.decode(-1), "out of range");
}

TEST_CASE_METHOD(Files, "tokenizer: a text that it cannot encode is refused", "[gpt]") {
  CHECK_ERROR(separate().encode("<|endoftext|>a b\xFF"), "not valid UTF-8 at byte offset 16");
  CHECK_ERROR(separate().encode("a\xC3"), "not valid UTF-8 at byte offset 1");
  CHECK_ERROR(separate().encode("z"), "no token for the byte 122");
}

TEST_CASE_METHOD(Files, "tokenizer: incomplete or inconsistent files are refused", "[gpt]") {
  CHECK_ERROR(Tokenizer(folder / "absent"), "no such folder");
  CHECK_ERROR(separate("a b c"), "merges.txt: line 1");
  CHECK_ERROR(separate("c c"), "needs the token 'cc'");
  std::filesystem::remove(folder / "merges.txt");
  CHECK_ERROR(Tokenizer(folder.path()), "has vocab.json but no merges.txt");
  std::filesystem::rename(folder / "vocab.json", folder / "merges.txt");
  CHECK_ERROR(Tokenizer(folder.path()), "has merges.txt but no vocab.json");
  vocab["z"] = 0;
  CHECK_ERROR(separate(), "two tokens have the id 0");
  vocab["z"] = -1;
  CHECK_ERROR(separate(), "vocab.json: the id of 'z' is -1");
}

TEST_CASE_METHOD(Files, "tokenizer: another kind of tokenizer is refused", "[gpt]") {
  CHECK_ERROR(single(R"({"model": {"type": "WordPiece"}})"), "model/type");
  CHECK_ERROR(single(R"({"model": {"merges": [3]}})"), "merge 1 is not a pair");
  CHECK_ERROR(single(R"({"model": 3})"), "needs a vocab");
  CHECK_ERROR(single(R"({"normalizer": {"type": "NFC"}})"), "normalizer");
  CHECK_ERROR(single(R"({"pre_tokenizer": null})"), "pre_tokenizer");
  CHECK_ERROR(single(R"({"added_tokens": [{"id": 50, "content": "x", "lstrip": true}]})"), "lstrip");
  folder.write("tokenizer_config.json", R"({"add_prefix_space": true})");
  CHECK_ERROR(separate(), "add_prefix_space");
}

TEST_CASE_METHOD(Files, "tokenizer: an id far past the tokens takes no memory", "[gpt]") {
  vocab["far"] = 16'000'000;
  CHECK_ERROR(separate(), "at most 65536 ids may be unused");
}

}  // namespace
