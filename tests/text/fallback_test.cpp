// BPE over characters with byte fallback, as Llama 2 and Mistral have it, and the classes of Llama and Qwen.
#include "text/fixtures.hpp"

namespace {

using namespace tgraph::test;
using tgraph::Tokenizer;

struct FallbackFolder : TokenizerFolder {
  FallbackFolder() {
    for (const char* token :
         {"<unk>", "<s>", "</s>", "<0x0A>", "<0xE6>", "<0x9D>", "<0xB1>", "▁", "a", "b", "é"})
      tokens.emplace_back(token);
  }

  /// Without the patch, it has the stages that Llama 2 came with.
  Tokenizer written(std::string_view patch = "{}") {
    Json json = Json::parse(R"({
      "added_tokens": [{"id": 1, "content": "<s>", "special": true}],
      "normalizer": {"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "model": {"type": "BPE", "byte_fallback": true, "fuse_unk": true, "unk_token": "<unk>"},
      "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})");
    for (const auto& [left, right] : merges) {
      if (std::ranges::count(tokens, left + right) == 0) tokens.push_back(left + right);
      json["model"]["merges"].push_back(Json::array({left, right}));
    }
    for (std::size_t id = 0; id < tokens.size(); ++id) json["model"]["vocab"][tokens[id]] = id;
    return read_patched(json, patch);
  }

  [[nodiscard]] std::string cut(const Tokenizer& tokenizer, std::string_view text) const {
    std::string spelled;
    for (const auto id : tokenizer.encode(text)) spelled += tokens.at(static_cast<std::size_t>(id)) + "|";
    return spelled;
  }

  Pieces tokens;
  std::vector<std::pair<std::string, std::string>> merges = {{"▁", "a"}, {"a", "é"}, {"▁", "▁"}};
};

TEST_CASE_METHOD(FallbackFolder, "a character without a token becomes its bytes, and comes back") {
  const Tokenizer tokenizer = written();
  CHECK(cut(tokenizer, "a baé   a東\n") == "▁a|▁|b|aé|▁▁|▁a|<0xE6>|<0x9D>|<0xB1>|<0x0A>|");
  for (const char* text : {"a baé   a東\n", " a", "東", ""})
    CHECK(tokenizer.decode(tokenizer.encode(text)) == text);
  CHECK_ERROR(tokenizer.encode("c"), "no token for the byte 99");

  tgraph::TextStream stream(tokenizer);
  Pieces parts;
  for (const auto id : tokenizer.encode("東 a")) parts.push_back(stream.add(id));
  CHECK(parts == Pieces{"", "", "", "東", " a"});
  CHECK(stream.add(4).empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.add(*tokenizer.id_of("▁a")) == "a");
}

TEST_CASE_METHOD(FallbackFolder, "a merge may span a space, unless Metaspace splits there") {
  merges.emplace_back("b", "▁a");
  CHECK(cut(written(), "b a") == "▁|b▁a|");
  CHECK(cut(written(R"({"normalizer": null, "pre_tokenizer": {"type": "Metaspace"}})"), "b a") == "▁|b|▁a|");
}

TEST_CASE_METHOD(FallbackFolder,
                 "Llama's class marks the parts that its settings name, but not for a Mistral") {
  CHECK(cut(written(), " a<s>a") == "▁|▁a|<s>|▁a|");
  configure(R"({"tokenizer_class": "LlamaTokenizer"})");
  CHECK(cut(read(), " a<s>a") == "▁a|<s>|a|");
  CHECK(cut(read(), "a<s>a") == "▁a|<s>|a|");
  configure(R"({"tokenizer_class": "LlamaTokenizer", "legacy": true})");
  CHECK(cut(read(), "a<s>a") == "▁a|<s>|▁a|");
  configure(R"({"tokenizer_class": "LlamaTokenizer", "add_prefix_space": false})");
  CHECK(cut(read(), "a a") == "a|▁a|");
  CHECK(read().decode(read().encode(" a")) == " a");
  folder.write("config.json", R"({"model_type": "mistral"})");
  CHECK(cut(read(), "a a") == "▁a|▁a|");
}

TEST_CASE_METHOD(FallbackFolder, "stages that byte fallback does not have are refused by name") {
  CHECK_ERROR(written(R"({"model": {"byte_fallback": false}})"), "ByteLevel pre_tokenizer");
  CHECK_ERROR(written(R"({"decoder": {"decoders": [{"type": "Fuse"}]}})"), "decoder is not");
  CHECK_ERROR(written(R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "_"}})"), "replacement");
  CHECK_ERROR(written(R"({"pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "first"}})"),
              "normalizer");
  const Json doubling = {{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aa"}};
  const Json patch = {{"normalizer", {{"normalizers", std::vector(60, doubling)}}}};
  CHECK_ERROR(written(patch.dump()).encode("a"), "times as long");
}

TEST_CASE_METHOD(BpeFolder, "Qwen's class composes accents, and keeps a sign with the word after it") {
  merges.emplace_back("!", "a");
  add("!a");
  CHECK(pieces(separate(), "!a") == Pieces{"!", "a"});
  configure(R"({"tokenizer_class": "GPT2Tokenizer"})");
  folder.write("config.json", R"({"model_type": "qwen2"})");
  CHECK(pieces(read(), "!a") == Pieces{"!a"});
  CHECK(pieces(read(), "e\u0301") == Pieces{"é"});
}

}  // namespace
