// A tokenizer's stages, in the order in which a text passes them, and tokenizer.json, which lists them.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tgraph/text/added_tokens.hpp>
#include <tgraph/text/bpe.hpp>
#include <tgraph/text/decoders.hpp>
#include <tgraph/text/normalizers.hpp>
#include <tgraph/text/post_processors.hpp>
#include <tgraph/text/pre_tokenizers.hpp>
#include <tgraph/text/wordpiece.hpp>
#include <variant>
#include <vector>

namespace tgraph::detail::tokenizing {

/// The model whose ids are bytes.
struct Bytes {
  static void encode(std::string_view word, const Vocabulary& /*vocabulary*/, std::vector<i64>& ids) {
    for (const char byte : word) ids.push_back(static_cast<unsigned char>(byte));
  }
};

/// The parts of a text in which special tokens, and the `markers`, are not looked for.
struct PlainParts {
  std::span<const std::pair<std::size_t, std::size_t>> ranges;
  std::span<const i64> markers;

  /// `place(offset)` tells where a byte of the text has got to, and the token is from `begin` on there.
  [[nodiscard]] bool hide(const AddedToken& token, std::size_t begin, const auto& place) const {
    if (ranges.empty() || (!token.special && std::ranges::count(markers, token.id) == 0)) return false;
    const auto next =
        std::ranges::partition_point(ranges, [&](const auto& range) { return place(range.second) <= begin; });
    return next != ranges.end() &&
           std::max(place(next->first), begin) < std::min(place(next->second), begin + token.content.size());
  }
};

struct Pipeline {
  /// The ids of `text`, without the frame.
  void encode(std::string_view text, std::vector<i64>& ids, const PlainParts& parts) const {
    const TakeWord encode_word = [&](std::string_view word) {
      std::visit([&](const auto& each) { each.encode(word, vocabulary, ids); }, model);
    };
    const auto hides_raw = [&](const AddedToken& token, std::size_t at) {
      return parts.hide(token, at, std::identity{});
    };
    raw_tokens.split(text, ids, hides_raw, [&](std::string_view raw) {
      const std::string normal = normalized(normalizers, raw);
      const auto start = static_cast<std::size_t>(raw.data() - text.data());
      const auto in_normal = [&](std::size_t offset) {
        return offset <= start ? 0 : normalized(normalizers, raw.substr(0, offset - start)).size();
      };
      const auto hides = [&](const AddedToken& token, std::size_t at) {
        return parts.hide(token, at, in_normal);
      };
      normalized_tokens.split(normal, ids, hides, [&](std::string_view plain) {
        if (!pre_tokenizers.metaspace) return for_each_word(pre_tokenizers.steps, plain, encode_word);
        const bool starts_text = raw.data() == text.data() && plain.data() == normal.data();
        for_each_word(pre_tokenizers.steps, pre_tokenizers.metaspace->marked(plain, starts_text),
                      encode_word);
      });
    });
  }

  [[nodiscard]] bool has_word_pieces() const { return std::holds_alternative<WordPiece>(model); }

  [[nodiscard]] std::optional<i64> id_of(std::string_view token) const {
    const std::optional<i64> id = added_ids.id_of(token);
    return id ? id : vocabulary.id_of(token);
  }

  void set_vocabulary(Vocabulary read, std::filesystem::path file) {
    vocabulary = std::move(read);
    source = std::move(file);
    tokens = vocabulary.by_id(source);
  }

  /// With BERT's settings.
  WordPiece& set_word_pieces(const std::string& unknown) {
    const std::optional<i64> id = vocabulary.id_of(unknown);
    if (!id) fail(source.string(), ": the special token ", unknown, " is missing.");
    WordPiece pieces{.unknown = *id};
    for (const std::string& token : tokens)
      pieces.longest_token = std::max(pieces.longest_token, token.size());
    return model.emplace<WordPiece>(pieces);
  }

  TokenFinder raw_tokens;
  std::vector<Normalizer> normalizers;
  TokenFinder normalized_tokens;
  PreTokenizers pre_tokenizers;
  std::variant<Bytes, Bpe, WordPiece> model;
  Frame frame;
  std::map<std::string, std::string> roles;  // the special token of each
  bool cut_left = false;
  DecoderSettings decoder;

  std::filesystem::path source;  // of the vocabulary
  Vocabulary vocabulary, added_ids;
  std::vector<std::string> tokens;  // of both, by id, as the decoder takes them
};

/// Old files do not state it.
inline std::string model_type_of(const Entry& model) {
  const std::string type = model["type"].string(model["merges"] ? "BPE" : "WordPiece");
  if (type != "BPE" && type != "WordPiece") model["type"].unsupported("BPE, WordPiece");
  return type;
}

inline void read_bpe(const Entry& model, Pipeline& pipeline) {
  model["dropout"].require({0});

  model["continuing_subword_prefix"].require({""});
  model["end_of_word_suffix"].require({""});
  Bpe bpe(pipeline.vocabulary, read_merges(model["merges"]), pipeline.source,
          !pipeline.pre_tokenizers.byte_level);
  bpe.settings = {.whole_words_first = model["ignore_merges"].flag(false),
                  .unknown = pipeline.vocabulary.id_of(model["unk_token"].string("")),
                  .fuse_unknown = model["fuse_unk"].flag(false)};
  pipeline.model = std::move(bpe);
}

inline void read_word_pieces(const Entry& model, Pipeline& pipeline) {
  WordPiece& pieces = pipeline.set_word_pieces(model["unk_token"].string("[UNK]"));
  pieces.prefix = model["continuing_subword_prefix"].string(pieces.prefix);
  if (const Entry longest = model["max_input_chars_per_word"]) {
    pieces.longest_word = longest.integer(0, Index{1} << 53);
  }
}

/// All but the added tokens and the side to cut, on which other files have a say.
inline Pipeline read_tokenizer_json(const JsonFile& file, const std::filesystem::path& path) {
  const Entry root(file), model = root["model"];
  root["version"].require({"1.0"});
  const bool bpe = model_type_of(model) == "BPE";
  if (!model["vocab"].json().is_object()) model["vocab"].refuse("is missing or not an object");

  Pipeline pipeline;
  pipeline.normalizers = read_normalizers(root["normalizer"]);
  pipeline.pre_tokenizers = read_pre_tokenizers(root["pre_tokenizer"]);
  const bool falls_back = bpe && model["byte_fallback"].flag(false);
  if (pipeline.pre_tokenizers.byte_level && (!bpe || falls_back)) {
    file.refuse(bpe ? "model/byte_fallback is true" : "model/type is WordPiece",
                ", which is not supported with a ByteLevel pre_tokenizer");
  }
  if (bpe && !falls_back && !pipeline.pre_tokenizers.byte_level)
    file.refuse("model/type is BPE, which is only supported with byte_fallback or a ByteLevel pre_tokenizer");
  // Hugging Face finds the start by offsets, which a normalizer can move.
  if (const auto& marks = pipeline.pre_tokenizers.metaspace;
      marks && marks->prepend == Metaspace::Prepend::first && !pipeline.normalizers.empty())
    root["normalizer"].refuse("is not supported with the prepend_scheme \"first\"");
  pipeline.frame = read_post_processor(root["post_processor"]);
  pipeline.decoder = falls_back ? read_fallback_decoder(root["decoder"]) : read_decoder(root["decoder"], bpe);
  pipeline.set_vocabulary(read_ids(file, model["vocab"].json()), path);
  bpe ? read_bpe(model, pipeline) : read_word_pieces(model, pipeline);
  return pipeline;
}

}  // namespace tgraph::detail::tokenizing
