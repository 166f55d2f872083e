// Text to token ids and back, as the tokenizer of a Hugging Face folder does it: BPE or WordPiece.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tgraph/text/folder.hpp>
#include <vector>

namespace tgraph {

struct EncodeOptions {
  bool add_special_tokens = true;  ///< Such as [CLS] and [SEP] around the text.
  Index max_length = 0;            ///< Counts those tokens too. 0 is no limit.
  /// Ranges of the text's bytes, in order, that stay text even where they spell a special token.
  std::vector<std::pair<std::size_t, std::size_t>> plain = {};
  /// Added tokens that count as special there.
  std::vector<i64> markers = {};
};

/// It never changes, so threads may share one. Copies are cheap.
class Tokenizer {
 public:
  /// Every file that can be part of a tokenizer, for whoever copies one.
  static constexpr auto file_names = detail::tokenizing::all_files;

  /// Gives the ids that transformers' AutoTokenizer gives for `folder`, or throws an Error that names what
  /// it does not support.
  explicit Tokenizer(const std::filesystem::path& folder)
      : Tokenizer(detail::tokenizing::read_folder(folder)) {}

  // So that a move copies, and leaves a tokenizer that works.
  Tokenizer(const Tokenizer&) = default;
  Tokenizer& operator=(const Tokenizer&) = default;

  /// Its ids are the bytes 0 to 255, and it takes any bytes.
  static Tokenizer bytes() { return Tokenizer(detail::tokenizing::bytes_pipeline()); }

  /// Whether `folder` has any file of a tokenizer, supported or not.
  static bool is_in(const std::filesystem::path& folder) {
    return std::ranges::any_of(
        file_names, [&](std::string_view name) { return detail::tokenizing::has_file(folder, name); });
  }

  /// BPE or bytes, as against WordPiece.
  [[nodiscard]] bool is_byte_level() const { return !pipeline_->has_word_pieces(); }

  /// `text` must be UTF-8, unless the tokens are bytes.
  [[nodiscard]] std::vector<i64> encode(std::string_view text, const EncodeOptions& options = {}) const {
    const detail::tokenizing::Frame none, &frame = options.add_special_tokens ? pipeline_->frame : none;
    if (options.max_length != 0 && options.max_length < frame.size()) {
      detail::fail("encode: max_length is ", options.max_length, ", but must be 0 or have room for the ",
                   frame.size(), " special tokens.");
    }
    if (!std::holds_alternative<detail::tokenizing::Bytes>(pipeline_->model)) {
      const std::size_t valid = detail::tokenizing::valid_bytes(text);
      if (valid < text.size()) detail::tokenizing::refuse_invalid(valid);
    }
    std::vector<i64> ids = frame.before;
    pipeline_->encode(text, ids, {options.plain, options.markers});
    const Index excess = std::ssize(ids) + std::ssize(frame.after) - options.max_length;
    const bool cut = options.max_length != 0 && excess > 0;
    if (cut) {
      const auto first = pipeline_->cut_left ? ids.begin() + std::ssize(frame.before) : ids.end() - excess;
      ids.erase(first, first + excess);
    }
    ids.insert(ids.end(), frame.after.begin(), frame.after.end());
    if (cut) ids.shrink_to_fit();
    return ids;
  }

  /// Valid UTF-8, with U+FFFD for bytes that are no character. Special tokens are spelled out.
  [[nodiscard]] std::string decode(std::span<const i64> ids) const {
    detail::tokenizing::Decoder decoder(pipeline_->decoder);
    std::string text;
    for (const i64 id : ids) text += decoder.add(token_of(id));
    return text + decoder.finish();
  }

  /// `token` is spelled as in the vocabulary, such as "Ġthe" or "##ing".
  [[nodiscard]] std::optional<i64> id_of(std::string_view token) const { return pipeline_->id_of(token); }

  /// The special token that has a role, such as "bos_token".
  [[nodiscard]] std::optional<std::string> token_in_role(const std::string& role) const {
    const auto found = pipeline_->roles.find(role);
    return found == pipeline_->roles.end() ? std::nullopt : std::optional(found->second);
  }

  /// One more than the largest id.
  [[nodiscard]] Index size() const { return std::ssize(pipeline_->tokens); }

 private:
  friend class TextStream;

  explicit Tokenizer(detail::tokenizing::Pipeline&& pipeline)
      : pipeline_(std::make_shared<const detail::tokenizing::Pipeline>(std::move(pipeline))) {}

  [[nodiscard]] const std::string& token_of(i64 id) const {
    if (id < 0 || id >= size()) {
      detail::fail("token id ", id, " is out of range: the tokenizer has ids 0 to ", size() - 1, ".");
    }
    return pipeline_->tokens[static_cast<std::size_t>(id)];
  }

  std::shared_ptr<const detail::tokenizing::Pipeline> pipeline_;
};

/// Decodes ids as they come. Each part that it returns is valid UTF-8, and together they are `decode`'s text.
class TextStream {
 public:
  explicit TextStream(const Tokenizer& tokenizer)
      : tokenizer_(tokenizer), decoder_(tokenizer.pipeline_->decoder) {}

  /// The text that is certain by now, which may be none.
  [[nodiscard]] std::string add(i64 id) { return decoder_.add(tokenizer_.token_of(id)); }

  /// The rest: a character that was cut short is U+FFFD. The next id begins a new text.
  [[nodiscard]] std::string finish() { return decoder_.finish(); }

 private:
  Tokenizer tokenizer_;
  detail::tokenizing::Decoder decoder_;
};

}  // namespace tgraph
