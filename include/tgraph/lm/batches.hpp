// Batches for `loss`, and the packing of short sequences into them.
#pragma once

#include <map>
#include <tgraph/lm/dimensions.hpp>
#include <tgraph/nn/losses.hpp>
#include <tgraph/tensor/tensor.hpp>
#include <tgraph/text/message.hpp>

namespace tgraph::lm {

struct TokenBatch {
  Tensor<i64, Batch, Seq> tokens;
  Tensor<i64, Batch, Seq> labels;     ///< The token after each, or `ignored_label`.
  Tensor<i64, Batch, Seq> positions;  ///< Of each in its own sequence.

  /// All padding, which sees nothing and counts for nothing.
  TokenBatch(Index rows, Index length)
      : tokens({rows, length}), labels({rows, length}), positions({rows, length}) {
    std::ranges::fill(labels.values(), ignored_label);
  }

  /// How many labels are not ignored.
  [[nodiscard]] Index counted() const {
    return std::ssize(labels.values()) - std::ranges::count(labels.values(), ignored_label);
  }
};

struct Packing {
  std::vector<TokenBatch> batches;  ///< The last may have fewer rows.
  Index cut = 0;                    ///< The examples that lost tokens that count, at their ends.
  Index left_out = 0;               ///< Those of them that lost all such.
};

/// How many places in a row it needs: one for each token before the last that counts.
inline Index places_for(const Example& example) {
  if (example.counts.size() != example.tokens.size())
    detail::fail("tgraph::lm: an example has ", example.tokens.size(), " tokens, but its counts are for ",
                 example.counts.size(), ".");
  return std::max<Index>(
      example.counts.rend() - std::find(example.counts.rbegin(), example.counts.rend(), true) - 1, 0);
}

/// Puts each example whole into the fullest row that has room for it.
inline Packing pack(std::span<const Example> examples, Index rows, Index length) {
  if (rows < 1 || length < 1)
    detail::fail("tgraph::lm::pack: a batch of ", rows, " x ", length, " tokens has no room.");
  Packing packing;
  std::vector<std::vector<std::pair<const Example*, Index>>> contents;  // of each row, with their places
  std::multimap<Index, std::size_t> open;  // rows, by the room that they have left
  for (const Example& example : examples) {
    Index places = places_for(example);
    packing.cut += places > length ? 1 : 0;
    for (places = std::min(places, length); places > 0 && !example.counts[static_cast<std::size_t>(places)];)
      --places;
    packing.left_out += places == 0 && places_for(example) > 0 ? 1 : 0;
    if (places == 0) continue;
    auto fit = open.lower_bound(places);
    if (fit == open.end()) fit = open.emplace(length, contents.size()), contents.emplace_back();
    contents[fit->second].emplace_back(&example, places);
    open.emplace(fit->first - places, fit->second);
    open.erase(fit);
  }
  for (Index row = 0; const auto& content : contents) {
    if (row % rows == 0) packing.batches.emplace_back(std::min(rows, std::ssize(contents) - row), length);
    TokenBatch& batch = packing.batches.back();
    for (Index at = 0; const auto& [example, places] : content) {
      for (std::size_t i = 0; i < static_cast<std::size_t>(places); ++i, ++at) {
        batch.tokens(row % rows, at) = example->tokens[i];
        batch.labels(row % rows, at) = example->counts[i + 1] ? example->tokens[i + 1] : ignored_label;
        batch.positions(row % rows, at) = static_cast<i64>(i);
      }
    }
    ++row;
  }
  return packing;
}

}  // namespace tgraph::lm
