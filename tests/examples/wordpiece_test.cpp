// The WordPiece tokenizer on a small vocabulary, and the files that it and its lines are read from.
#include <embed/text.hpp>
#include <embed/vocabulary.hpp>
#include <nlohmann/json.hpp>
#include "support/files.hpp"

using namespace embed;

namespace {

using Json = nlohmann::json;
using Lines = std::vector<std::string>;

struct Files {
  Files() {
    std::string lines;
    for (const std::string& piece : pieces) lines += piece + "\n";
    folder.write("vocab.txt", lines);
  }

  [[nodiscard]] WordPiece read() const { return read_tokenizer(folder.path(), std::ssize(pieces)); }

  /// The pieces between [CLS] and [SEP], with spaces between them.
  [[nodiscard]] std::string cut(std::string_view text, Index limit = 512) const {
    std::string spelled;
    for (const i64 id : read().tokenize(text, limit)) spelled += pieces[static_cast<std::size_t>(id)] + " ";
    REQUIRE(spelled.starts_with("[CLS] "));
    REQUIRE(spelled.ends_with(" [SEP] "));
    return spelled.size() == 12 ? "" : spelled.substr(6, spelled.size() - 13);
  }

  tgraph::test::ScratchFolder folder;
  Lines pieces = {"[PAD]", "[UNK]", "[CLS]",   "[SEP]", "[MASK]", "a",    "b",    "e",   "ab",
                  "A",     "é",     "i\u0307", "##a",   "##b",    "##ba", "mask", "[",   "]",
                  "$",     "—",     "##€",     "東",    "京",     "##京", "ᄒ",   "##ᅡ", "कि"};
};

TEST_CASE_METHOD(Files, "WordPiece: takes the longest piece first, or none", "[embed]") {
  CHECK(cut("abbab ba") == "ab ##ba ##b b ##a");
  CHECK(cut("abz a") == "[UNK] a");
  CHECK(cut("").empty());
  CHECK(cut(std::string(100, 'a'), 4) == "a ##a");
  CHECK(cut(std::string(101, 'a')) == "[UNK]");
  CHECK(cut("á" + std::string(99, 'a'), 3) == "a");  // the limit counts characters
}

TEST_CASE_METHOD(Files, "WordPiece: cleans the text and cuts it into words", "[embed]") {
  CHECK(cut(" a\tb\u00A0a\u3000b\u2028a ") == "a b a b a");
  CHECK(cut(std::string_view("a\0\v\u200B\uFFFD\uE000b", 13)) == "ab");
  CHECK(cut("a$b—a€") == "a $ b — a ##€");
  CHECK(cut("a東京b") == "a 東 京 b");
}

TEST_CASE_METHOD(Files, "WordPiece: strips nonspacing marks after NFD, and lowers the case", "[embed]") {
  CHECK(cut("É e\u0301 ÅB") == "e e ab");
  CHECK(cut("하") == "ᄒ ##ᅡ");
  CHECK(cut("कि") == "कि");
}

TEST_CASE_METHOD(Files, "WordPiece: finds special tokens as they are spelled", "[embed]") {
  CHECK(cut("a[MASK]b[SEP][PAD]") == "a [MASK] b [SEP] [PAD]");
  CHECK(cut("[mask] [MASK") == "[ mask ] [ mask");
}

TEST_CASE_METHOD(Files, "WordPiece: the limit counts the first and the last token", "[embed]") {
  CHECK(cut("a b a", 5) == "a b a");
  CHECK(cut("a b a", 4) == "a b");
  CHECK(cut("[MASK][MASK][MASK][MASK]", 3) == "[MASK]");
  CHECK(cut("a", 2).empty());
}

TEST_CASE_METHOD(Files, "read_tokenizer: follows tokenizer_config.json", "[embed]") {
  folder.write("tokenizer_config.json", R"({"do_lower_case": false, "tokenize_chinese_chars": false})");
  CHECK(cut("A é 東京") == "A é 東 ##京");
  folder.write("tokenizer_config.json", R"({"strip_accents": false, "unk_token": {"content": "$"}})");
  CHECK(cut("A É İ z") == "a é i\u0307 $");
}

TEST_CASE_METHOD(Files, "read_tokenizer: prefers tokenizer.json", "[embed]") {
  std::ranges::reverse(pieces);
  Json json;
  for (std::size_t id = 0; id < pieces.size(); ++id) json["model"]["vocab"][pieces[id]] = id;
  json["added_tokens"][0]["content"] = "[MASK]";
  folder.write("tokenizer.json", json.dump());
  CHECK(cut("abba") == "ab ##ba");

  json["added_tokens"][1]["content"] = "<new>";
  folder.write("tokenizer.json", json.dump());
  CHECK_ERROR(read(), "added_tokens has \"<new>\"");
  folder.write("tokenizer.json", R"({"model": {"type": "Unigram"}})");
  CHECK_ERROR(read(), "model/type is \"Unigram\"");
}

TEST_CASE_METHOD(Files, "read_tokenizer: names what is missing or inconsistent", "[embed]") {
  CHECK_ERROR(read_tokenizer(folder.path(), 9), "vocab_size is 9");
  folder.write("vocab.txt", "[CLS]\n[SEP]\n");
  CHECK_ERROR(read(), "vocab.txt: the special token [UNK] is missing");
  std::filesystem::remove(folder / "vocab.txt");
  CHECK_ERROR(read(), "neither tokenizer.json nor vocab.txt");
  folder.write("tokenizer_config.json", R"({"cls_token": ""})");
  CHECK_ERROR(read(), "cls_token is not a token");
}

TEST_CASE("read_sentences: takes files as people save them, or names the line", "[embed]") {
  const tgraph::test::ScratchFolder folder;
  const auto read = [&](const char* content) {
    folder.write("text", content);
    return read_sentences(folder / "text");
  };
  for (const char* content : {"a\né\n", "a\né", "a\r\né\r\n", "a\ré\r", "\uFEFFa\né", "\na\n \t\n\né\n\n"}) {
    CHECK(read(content) == Lines{"a", "é"});
  }
  for (const char* content : {"", "\uFEFF", " \r\n\u00A0\n"}) CHECK_ERROR(read(content), "is empty or blank");
  // Latin-1, a cut character, an overlong one, and a surrogate.
  for (const char* content : {"a\r\n\nb\xE9 c", "a\n\nb\xE6\x9D", "a\n\nb\xC0\x80", "a\n\nb\xED\xA0\x80"}) {
    CHECK_ERROR(read(content), "text, line 3: not valid UTF-8 at byte 2");
  }
}

}  // namespace
