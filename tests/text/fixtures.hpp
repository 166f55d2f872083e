// Folders with small tokenizers, whose tokens show where words begin and end.
#pragma once

#include <string>
#include <tgraph/text/tokenizer.hpp>
#include <vector>

#include "support/files.hpp"

namespace tgraph::test {

struct TokenizerFolder {
  using Json = nlohmann::json;
  using Ids = std::vector<i64>;
  using Pieces = std::vector<std::string>;

  [[nodiscard]] Tokenizer read() const { return Tokenizer(folder.path()); }
  void configure(std::string_view settings) const { folder.write("tokenizer_config.json", settings); }

  [[nodiscard]] Tokenizer read_patched(Json json, std::string_view patch) const {
    json.merge_patch(Json::parse(patch));
    folder.write("tokenizer.json", json.dump());
    return read();
  }

  ScratchFolder folder;
};

/// In the files' spelling, Ġ is a space, č and Ċ are CR and LF, Ã© is é, Âł is U+00A0, áłİ is U+180E.
struct BpeFolder : TokenizerFolder {
  BpeFolder() {
    for (const char* token : {"a", "b", "c", "s", "1", "'", "!", "Ġ", "č", "Ċ", "Ã", "©", "Â", "ł", "á", "İ"})
      add(token);
    for (const auto& [left, right] : merges) add(left + right);
    add("<|endoftext|>");
  }

  void add(const std::string& token) {
    const auto id = vocab.size();
    vocab[token] = id;
  }

  /// From vocab.json and merges.txt, unless there is a tokenizer.json by now.
  [[nodiscard]] Tokenizer separate(const std::string& start = "#version: 0.2",
                                   const std::string& newline = "\n") const {
    std::string lines = start;
    for (const auto& [left, right] : merges) lines += detail::text(newline, left, " ", right);
    folder.write("vocab.json", vocab.dump());
    folder.write("merges.txt", lines);
    return read();
  }

  /// From tokenizer.json.
  [[nodiscard]] Tokenizer single(std::string_view patch = "{}") const {
    Json json;
    json["pre_tokenizer"] = {{"type", "ByteLevel"}, {"add_prefix_space", false}};
    json["model"] = {{"type", "BPE"}, {"vocab", vocab}};
    for (const auto& [left, right] : merges) json["model"]["merges"].push_back(Json::array({left, right}));
    return read_patched(json, patch);
  }

  /// The text of each token.
  static Pieces pieces(const Tokenizer& tokenizer, std::string_view text, const EncodeOptions& options = {}) {
    Pieces result;
    for (const i64 id : tokenizer.encode(text, options)) result.push_back(tokenizer.decode(Ids{id}));
    return result;
  }

  Json vocab = Json::object();
  std::vector<std::pair<std::string, std::string>> merges = {
      {"b", "c"}, {"a", "b"}, {"a", "a"},  {"aa", "aa"}, {"Ġ", "Ġ"},  {"Ġ", "a"}, {"a", "1"},  {"'", "s"},
      {"č", "Ċ"}, {"Ã", "©"}, {"a", "Ã©"}, {"Â", "ł"},   {"!", "Âł"}, {"á", "ł"}, {"áł", "İ"}, {"!", "áłİ"}};
};

struct WordPieceFolder : TokenizerFolder {
  WordPieceFolder() { write_pieces(); }

  void write_pieces(const std::string& start = "", const std::string& newline = "\n",
                    const std::string& end = "") const {
    std::string lines = start;
    for (const std::string& piece : pieces) lines += piece + newline;
    folder.write("vocab.txt", lines + end);
  }

  /// From tokenizer.json.
  [[nodiscard]] Tokenizer single(std::string_view patch = "{}") const {
    Json json;
    json["pre_tokenizer"]["type"] = "BertPreTokenizer";
    for (std::size_t id = 0; id < pieces.size(); ++id) json["model"]["vocab"][pieces[id]] = id;
    return read_patched(json, patch);
  }

  /// With spaces between the tokens, and the id for one that `pieces` lacks.
  [[nodiscard]] std::string spell(const Ids& ids) const {
    std::string spelled;
    for (const i64 id : ids) {
      if (!spelled.empty()) spelled += ' ';
      spelled += id < std::ssize(pieces) ? pieces[static_cast<std::size_t>(id)] : std::to_string(id);
    }
    return spelled;
  }

  /// The tokens between [CLS] and [SEP].
  [[nodiscard]] std::string cut(std::string_view text, Index limit = 0) const {
    const Ids ids = read().encode(text, {.max_length = limit});
    REQUIRE(ids.size() >= 2);
    REQUIRE(spell({ids.front(), ids.back()}) == "[CLS] [SEP]");
    return spell({ids.begin() + 1, ids.end() - 1});
  }

  Pieces pieces = {"[PAD]", "[UNK]",   "[CLS]", "[SEP]", "[MASK]", "a",    "b",  "e", "ab", "A",
                   "é",     "i\u0307", "##a",   "##b",   "##ba",   "mask", "[",  "]", "$",  "—",
                   "##€",   "東",      "京",    "##京",  "ᄒ",     "##ᅡ",  "कि", "'", "."};
};

}  // namespace tgraph::test
