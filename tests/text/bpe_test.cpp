// Byte-level BPE: its words and merges, its files, and the stages that tokenizer.json puts around it.
#include <future>
#include "text/fixtures.hpp"

using namespace tgraph;
using test::BpeFolder;

namespace {

TEST_CASE_METHOD(BpeFolder, "BPE: every layout of the files gives the same tokens", "[text]") {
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
  folder.write("config.json", R"({"model_type": "gpt2"})");
  for (const Tokenizer& tokenizer :
       {separate(), separate("\xEF\xBB\xBF#version: 0.2", "\r\n"), separate(""), single()}) {
    for (const Pieces& expected : cases) {
      std::string text;
      for (const std::string& piece : expected) text += piece;
      CHECK(pieces(tokenizer, text) == expected);
    }
    CHECK(tokenizer.is_byte_level());
    CHECK(tokenizer.size() == std::ssize(vocab));
    CHECK(tokenizer.encode("cab") == Ids{vocab["c"], vocab["ab"]});
    CHECK(tokenizer.id_of("Ġa") == vocab["Ġa"].get<i64>());
    CHECK(!tokenizer.id_of(" a"));
  }
}

TEST_CASE_METHOD(BpeFolder, "BPE: follows the model's settings", "[text]") {
  CHECK(pieces(single(R"({"model": {"merges": ["a b"]}})"), "abc") == Pieces{"ab", "c"});
  CHECK(pieces(single(R"({"model": {"merges": [], "ignore_merges": true}})"), "ab!abc") ==
        Pieces{"ab", "!", "a", "b", "c"});
  CHECK(pieces(single(R"({"model": {"unk_token": "!"}})"), "azza") == Pieces{"a", "!", "!", "a"});
  CHECK(pieces(single(R"({"model": {"unk_token": "!", "fuse_unk": true}})"), "azza") ==
        Pieces{"a", "!", "a"});
}

TEST_CASE_METHOD(BpeFolder, "BPE: follows the normalizer and the pre-tokenizer", "[text]") {
  CHECK(pieces(single(R"({"normalizer": {"type": "NFC"}})"), "ae\u0301") == Pieces{"aé"});
  CHECK(pieces(single(R"({"normalizer": {"type": "Sequence", "normalizers":
    [{"type": "NFKD"}, {"type": "StripAccents"}, {"type": "Lowercase"}]}})"),
               "Áb¹") == Pieces{"ab", "1"});
  CHECK(pieces(single(R"({"pre_tokenizer": {"add_prefix_space": true}})"), "a a") == Pieces{" a", " a"});
  CHECK(single(R"({"pre_tokenizer": {"add_prefix_space": true}})").encode("").empty());
  CHECK(pieces(single(R"({"pre_tokenizer": {"use_regex": false}})"), "a1") == Pieces{"a1"});
}

TEST_CASE_METHOD(BpeFolder, "BPE: each way to split gives its words", "[text]") {
  // A space goes before each word, so the decoded text shows them.
  const auto words = [&](const std::string& step, std::string_view text) {
    const Tokenizer tokenizer =
        single(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" + step +
               R"(, {"type": "ByteLevel", "add_prefix_space": true, "use_regex": false}]}})");
    return tokenizer.decode(tokenizer.encode(text));
  };
  const auto split = [](const char* pattern, const char* behavior, bool invert = false) {
    return Json{
        {"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", behavior}, {"invert", invert}}
        .dump();
  };
  CHECK(words(split("!", "Removed"), "a!!b!") == " a b");
  CHECK(words(split("!", "Isolated"), "a!!b!") == " a ! ! b !");
  CHECK(words(split("!", "MergedWithPrevious"), "a!!b!") == " a! ! b!");
  CHECK(words(split("!", "MergedWithNext"), "a!!b!") == " a ! !b !");
  CHECK(words(split("!", "Contiguous"), "a!!b!") == " a !! b !");
  CHECK(words(split(R"((?i:'S)|\p{N}{1,3})", "Removed", true), "a's1111b") == " 's 111 1");
  CHECK(words(split(R"([\s])", "Removed"), "a\u00A0b\u180E") == " a b\u180E");
  CHECK(words(R"({"type": "Split", "pattern": {"String": "a|b"}, "behavior": "Removed"})", "ab") == " ab");
  CHECK(words(R"({"type": "Digits"})", "a11b") == " a 11 b");
  CHECK(words(R"({"type": "Digits", "individual_digits": true})", "a11b") == " a 1 1 b");
  CHECK(words(R"({"type": "Punctuation"})", "a'!b") == " a ' ! b");
  CHECK(words(R"({"type": "Whitespace"})", "a1'!b\nc") == " a1 '! b c");
  CHECK(words(R"({"type": "WhitespaceSplit"})", "a1'!b\nc") == " a1'!b c");
  for (const char* pattern :
       {R"(\h)", R"(\w)", R"(\p{Han})", "[a[b]]", "[a&&b]", "a{1,2}+", "(?m:.)", "a*", "(a"}) {
    CHECK_ERROR(words(split(pattern, "Removed"), "a"), "pretokenizers/0/pattern/Regex is not supported");
  }
}

TEST_CASE_METHOD(BpeFolder, "BPE: the post-processor's tokens go around the text, and count", "[text]") {
  const Tokenizer framed =
      single(R"({"post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"},
    {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}, {"Sequence": {"id": "A"}}],
     "special_tokens": {"x": {"ids": [6, 4]}}}]}})");
  CHECK(pieces(framed, "cs") == Pieces{"!", "1", "c", "s"});
  CHECK(pieces(framed, "cs", {.max_length = 3}) == Pieces{"!", "1", "c"});
  CHECK(pieces(framed, "cs", {.add_special_tokens = false, .max_length = 1}) == Pieces{"c"});
  CHECK_ERROR(framed.encode("cs", {.max_length = 1}), "room for the 2 special tokens");
  CHECK_ERROR(single().encode("cs", {.max_length = -1}), "max_length is -1");
  CHECK(pieces(single(R"({"truncation": {"direction": "Left", "max_length": 1},
    "post_processor": {"type": "RobertaProcessing", "cls": ["!", 6], "sep": ["1", 4]}})"),
               "csc!s", {.max_length = 4}) == Pieces{"!", "!", "s", "1"});
}

TEST_CASE_METHOD(BpeFolder, "BPE: a very long word takes no quadratic time", "[text]") {
  CHECK(separate().encode(std::string(400'000, 'a')).size() == 100'000);
  CHECK(separate().encode(std::string(400'001, ' ') + "a").size() == 200'001);
}

TEST_CASE_METHOD(BpeFolder, "BPE: threads share a tokenizer", "[text]") {
  const Tokenizer tokenizer = separate();
  const auto count_right = [&](const Pieces& expected) {
    int right = 0;
    for (int i = 0; i < 500; ++i) right += pieces(tokenizer, expected[0] + expected[1]) == expected ? 1 : 0;
    return right;
  };
  auto other = std::async(std::launch::async, count_right, Pieces{"aaaa", "'s"});
  CHECK(count_right({"ab", " a"}) == 500);
  CHECK(other.get() == 500);
}

TEST_CASE_METHOD(BpeFolder, "BPE: a text that it cannot encode is refused", "[text]") {
  CHECK_ERROR(separate().encode("<|endoftext|>a b\xFF"), "not valid UTF-8 at byte offset 16");
  for (const char* text : {"a\xC3", "a\xC0\x80", "a\xED\xA0\x80"}) {
    CHECK_ERROR(separate().encode(text), "not valid UTF-8 at byte offset 1");
  }
  CHECK_ERROR(separate().encode("z"), "no token for the byte 122");
}

TEST_CASE_METHOD(BpeFolder, "BPE: incomplete or inconsistent files are refused", "[text]") {
  CHECK_ERROR(separate("a b c"), "merges.txt: line 1");
  CHECK_ERROR(separate("c c"), "needs the token 'cc'");
  CHECK_ERROR(separate("\xFF\xFE"), "it is UTF-16");
  std::filesystem::remove(folder / "merges.txt");
  CHECK_ERROR(read(), "has vocab.json but no merges.txt");
  std::filesystem::rename(folder / "vocab.json", folder / "merges.txt");
  CHECK_ERROR(read(), "has merges.txt but no vocab.json");
  vocab["z"] = 0;
  CHECK_ERROR(separate(), "two tokens have the id 0");
  vocab["z"] = -1;
  CHECK_ERROR(separate(), "vocab.json: the id of 'z' is -1");
  vocab["z"] = 16'000'000;
  CHECK_ERROR(separate(), "at most 65536 ids may be unused");
  vocab["z"] = 40;
  vocab[""] = 41;
  CHECK_ERROR(separate(), "a token is empty");
}

TEST_CASE_METHOD(BpeFolder, "BPE: any other stage or setting is refused by name", "[text]") {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"version": "2.0"})", "version is \"2.0\""},
      {R"({"model": 3})", "model is 3, but must be an object"},
      {R"({"model": {"type": "Unigram"}})", "model/type is \"Unigram\""},
      {R"({"model": {"type": "WordPiece"}})", "model/type is WordPiece"},
      {R"({"model": {"vocab": null}})", "model/vocab is missing"},
      {R"({"model": {"merges": [3]}})", "merge 1 is not a pair"},
      {R"({"model": {"dropout": 0.1}})", "model/dropout is 0.1"},
      {R"({"model": {"byte_fallback": true}})", "model/byte_fallback"},
      {R"({"model": {"continuing_subword_prefix": "##"}})", "model/continuing_subword_prefix"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model/end_of_word_suffix"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}})",
       "normalizer/normalizers/0/type is \"Precompiled\""},
      {R"({"pre_tokenizer": null})", "ByteLevel pre_tokenizer"},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "byte_fallback or a ByteLevel pre_tokenizer"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "pre_tokenizer/type is \"UnicodeScripts\""},
      {R"({"pre_tokenizer": {"use_regex": 1}})", "use_regex is 1, but must be true or false"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]}})",
       "comes after ByteLevel"},
      {R"({"post_processor": {"type": "Other"}})", "post_processor/type is \"Other\""},
      {R"({"post_processor": {"type": "TemplateProcessing", "single": []}})", "must have the text once"},
      {R"({"post_processor": {"type": "BertProcessing", "cls": ["x", 99], "sep": ["a", 0]}})",
       "adds the id 99"},
      {R"({"decoder": {"type": "ByteFallback"}})", "decoder/type is \"ByteFallback\""},
      {R"({"added_tokens": [{"content": "x"}]})", "added_tokens/0/id"},
      {R"({"added_tokens": [{"id": 33, "content": ""}]})", "added_tokens/0 is not a token"},
  };
  for (const char* config : {"{}", R"({"model_type": "gpt2"})"}) {
    folder.write("config.json", config);
    for (const auto& each : cases) CHECK_ERROR(single(each.first), each.second);
  }
}

}  // namespace
