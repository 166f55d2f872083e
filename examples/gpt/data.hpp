// Batches of token ids for training and evaluation, from a text's tokens or from a prepared file.
#pragma once

#include <algorithm>
#include <common/files.hpp>
#include <cstdint>
#include <filesystem>
#include <string>
#include <tgraph/core/dtype.hpp>
#include <vector>

#include "config.hpp"

namespace gpt {

using common::read_file;
using tgraph::i64;

/// The label of a position that does not count towards the loss.
inline constexpr i64 ignored_label = -100;

struct Batch {
  Index rows = 0;
  Index length = 0;
  std::vector<i64> inputs;  // [rows, length]
  std::vector<i64> labels;  // [rows, length]: the token after each input, or `ignored_label`

  /// How many labels are not ignored.
  [[nodiscard]] Index counted() const {
    return std::ssize(labels) - std::ranges::count(labels, ignored_label);
  }
};

class Batches {
 public:
  /// A safetensors file with integer `input_ids` and `labels` of shape [steps, batch, seq].
  static Batches from_file(const std::filesystem::path& path, const Config& config);

  /// Consecutive windows, so that each token but the first is a label once. The last batch may have
  /// fewer rows, and its last row ignored labels. A text shorter than `length` is one shorter window.
  static Batches from_tokens(std::vector<i64> tokens, Index rows, Index length, const Config& config);

  [[nodiscard]] Index count() const;
  /// No batch has more rows than this, and each has this length.
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index length() const { return length_; }

  /// Differs for other tokens, but not for another `rows()` or `length()` of a text.
  [[nodiscard]] std::string fingerprint() const;

  /// Counts from 0 and wraps around.
  Batch operator[](Index step) const;

  /// For a text, `rows()` whole windows at random offsets that depend on the arguments alone.
  /// For a prepared file, the same as `operator[]`.
  [[nodiscard]] Batch sample(Index step, std::uint64_t seed) const;

  /// A few with labels, from all over the data, on which to compare weights. They are always the same.
  [[nodiscard]] std::vector<Batch> trial() const;

 private:
  Batches(Index rows, Index length, std::vector<i64> inputs, std::vector<i64> labels);

  [[nodiscard]] bool is_text() const { return labels_.empty(); }
  /// The number of inputs that have a label.
  [[nodiscard]] Index positions() const { return std::ssize(inputs_) - (is_text() ? 1 : 0); }
  void append_window(Batch& batch, Index first) const;

  Index rows_;
  Index length_;
  std::vector<i64> inputs_;
  std::vector<i64> labels_;  // empty for a text, whose labels are its inputs shifted by one
};

/// Refuses a sequence that is longer than the model's positions. The message begins with `context`.
void check_length(Index length, const Config& config, const std::string& context);

/// Refuses ids that the vocabulary lacks, and says that they are in `where`.
void check_ids(const std::vector<i64>& ids, const Config& config, const std::string& where, bool are_labels);

}  // namespace gpt
