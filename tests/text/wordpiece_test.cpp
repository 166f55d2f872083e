// WordPiece, with BERT's cleaning of a text and Hugging Face's versions of Unicode.
#include "text/fixtures.hpp"

using namespace tgraph;
using test::WordPieceFolder;

namespace {

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: takes the longest piece first, or none", "[text]") {
  CHECK(!read().is_byte_level());
  CHECK(cut("abbab ba") == "ab ##ba ##b b ##a");
  CHECK(cut("abz a") == "[UNK] a");
  CHECK(cut("").empty());
  CHECK(cut(std::string(100, 'a'), 4) == "a ##a");
  CHECK(cut(std::string(101, 'a')) == "[UNK]");
  CHECK(cut(std::string(99, 'a') + "€", 3) == "a");  // the limit counts characters
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: cleans the text and cuts it into words", "[text]") {
  CHECK(cut(" a\tb\u00A0a\u3000b\u2028a ") == "a b a b a");
  CHECK(cut(std::string_view("a\0\v\u200B\uFFFD\uE000b", 13)) == "ab");
  CHECK(cut("a$b—a€") == "a $ b — a ##€");
  CHECK(cut("a東京b") == "a 東 京 b");
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: strips nonspacing marks after NFD, and lowers the case",
                 "[text]") {
  CHECK(cut("É e\u0301 ÅB") == "e e ab");
  CHECK(cut("하") == "ᄒ ##ᅡ");
  CHECK(cut("कि") == "कि");
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: knows the characters that Hugging Face knows", "[text]") {
  // Marks, punctuation and format characters that came after Unicode 8, and three that were no marks in it.
  for (const char* newer : {"\u07FD", "\u08D4", "\U0001E944", "\u061D", "\u2E43", "\u0890", "\u08E2",
                            "\u1885", "\u1886", "\uA9BD"}) {
    CHECK(cut(detail::text("a", newer, "b")) == "[UNK]");
  }
  CHECK(cut("a\u1734\U0001171Eb") == "ab");                  // they were nonspacing marks
  CHECK(cut("a\u166Db\U000111C9a") == "a [UNK] b [UNK] a");  // they were punctuation
  pieces.emplace_back("\U00011938");                         // it decomposes since Unicode 13
  write_pieces();
  CHECK(cut("\U00011938") == "\U00011938");
}

TEST_CASE_METHOD(WordPieceFolder,
                 "WordPiece: a normal form sorts marks by class, and equals keep their order", "[text]") {
  pieces.emplace_back("a\u0323\u0301\u0300");
  CHECK(spell(single(R"({"normalizer": {"type": "NFD"}})").encode("á\u0300\u0323")) == pieces.back());
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: a long run of marks takes no quadratic time", "[text]") {
  std::string text = "a";
  for (int i = 0; i < 100'000; ++i) text += "\u0301\u0334";
  CHECK(cut(text + "b") == "ab");
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: finds special tokens as they are spelled", "[text]") {
  CHECK(cut("a[MASK]b[SEP][PAD]") == "a [MASK] b [SEP] [PAD]");
  CHECK(cut("[mask] [MASK") == "[ mask ] [ mask");
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: the limit counts the first and the last token", "[text]") {
  CHECK(cut("a b e", 5) == "a b e");
  CHECK(cut("a b e", 4) == "a b");
  CHECK(cut("[MASK][MASK][MASK][MASK]", 3) == "[MASK]");
  CHECK(cut("a", 2).empty());
  configure(R"({"truncation_side": "left"})");
  CHECK(cut("a b e", 4) == "b e");
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: follows tokenizer_config.json", "[text]") {
  configure(R"({"do_lower_case": false, "tokenize_chinese_chars": false})");
  CHECK(cut("A é 東京") == "A é 東 ##京");
  configure(R"({"strip_accents": false, "unk_token": {"content": "$"}})");
  CHECK(cut("A É İ z") == "a é i\u0307 $");
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: follows tokenizer.json where no class replaces its stages",
                 "[text]") {
  std::ranges::reverse(pieces);  // vocab.txt is stale now
  const char* patch = R"({"normalizer": {"type": "BertNormalizer", "lowercase": false},
    "model": {"unk_token": "$", "continuing_subword_prefix": "", "max_input_chars_per_word": 4}})";
  CHECK(spell(single(patch).encode("Abba aaaaa")) == "A b b a $");
  folder.write("config.json", R"({"model_type": "bert"})");
  CHECK(cut("Abba aaaaa") == "ab ##ba a ##a ##a ##a ##a");
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: takes vocab.txt as people save it", "[text]") {
  for (const char* newline : {"\r\n", "\r", " \n"}) {
    write_pieces("\uFEFF", newline, "\n\n");
    CHECK(cut("[PAD]abba.") == "[PAD] ab ##ba .");
    CHECK(read().size() == std::ssize(pieces));
  }
}

TEST_CASE_METHOD(WordPieceFolder, "WordPiece: names what is missing or inconsistent", "[text]") {
  configure(R"({"cls_token": ""})");
  CHECK_ERROR(read(), "cls_token is not a token");
  configure(R"({"sep_token": null})");
  CHECK_ERROR(read(), "sep_token is null");
  folder.write("vocab.txt", "[CLS]\n[SEP]\n");
  CHECK_ERROR(read(), "vocab.txt: the special token [UNK] is missing");
  folder.write("vocab.txt", "[UNK]\nb\xE9\n");
  CHECK_ERROR(read(), "vocab.txt, line 2: not valid UTF-8 at byte 2");
}

}  // namespace
