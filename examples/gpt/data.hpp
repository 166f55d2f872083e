// Batches of token ids for training and evaluation: from a text's tokens, conversations or a prepared file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <tgraph/lm/batches.hpp>
#include <vector>

#include "id_list.hpp"

namespace gpt {

using lm::TokenBatch;

/// Adds checked ids to those of a text.
void append_text(IdList& text, std::span<const i64> ids, const Config& config);

/// Any number of conversations, as tokens.
class Examples {
 public:
  void add(const tg::Example& example, const Config& config);

  [[nodiscard]] Index count() const { return count_; }
  /// The places that the longest needs in a row.
  [[nodiscard]] Index longest() const { return longest_; }

  /// Those from `place` on, which starts at 0, until they have `tokens`. None at the end.
  std::vector<tg::Example> next(Index& place, Index tokens) const;

 private:
  IdList ids_;  // of each: its length, and then twice each token, plus 1 if that counts
  Index count_ = 0, longest_ = 1;
};

class Batches {
 public:
  /// A safetensors file with integer `input_ids` and `labels` of shape [steps, batch, seq].
  static Batches from_file(const std::filesystem::path& path, const Config& config);

  /// Consecutive windows, so that each token but the first is a label once. The last batch may have
  /// fewer rows, and its last row ignored labels. A text shorter than `length` is one shorter window.
  static Batches from_tokens(IdList tokens, Index rows, Index length, const Config& config);

  /// Packed into rows. `notice` gets a line on how that went.
  static Batches from_examples(const Examples& examples, Index rows, Index length, const Config& config,
                               std::string& notice);

  [[nodiscard]] Index count() const;
  /// No batch has more rows than this, and each has this length.
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index length() const { return length_; }

  /// Differs for other tokens, but not for another `rows()` or `length()` of a text.
  [[nodiscard]] std::string fingerprint() const;

  /// Counts from 0 and wraps around.
  TokenBatch operator[](Index step) const;

  /// It depends on the arguments alone. For a text, it has `rows()` whole windows at random offsets.
  /// Conversations' rows come in another order in each pass over them. For a prepared file, it is the same as
  /// `operator[]`.
  [[nodiscard]] TokenBatch sample(Index step, std::uint64_t seed) const;

  /// A few with labels, from all over the data, on which to compare weights. They are always the same.
  [[nodiscard]] std::vector<TokenBatch> trial() const;

 private:
  Batches(Index rows, Index length, IdList inputs = {});

  [[nodiscard]] bool is_text() const { return labels_.empty(); }
  /// The number of inputs that have a label.
  [[nodiscard]] Index places() const { return inputs_.size() - (is_text() ? 1 : 0); }
  /// The place of each row's first input.
  [[nodiscard]] std::vector<Index> rows_of(Index step) const;
  [[nodiscard]] TokenBatch windows_at(const std::vector<Index>& firsts) const;

  Index rows_;
  Index length_;
  IdList inputs_;
  IdList labels_;     // empty for a text, whose labels are its inputs shifted by one
  IdList positions_;  // empty unless rows are packed
};

/// Refuses a sequence that is longer than the model's positions. The message begins with `context`.
void check_length(Index length, const Config& config, const std::string& context);

}  // namespace gpt
