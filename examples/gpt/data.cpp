// Checks token ids against the model and cuts them into batches.
#include "data.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <tgraph/io/safetensors.hpp>
#include <tgraph/lm/config.hpp>
#include <utility>

namespace gpt {
namespace {

using common::shape_text, tg::ignored_label;

constexpr Index max_batch_tokens = Index{1} << 30;

/// The ids that are read, or packed into rows, at a time.
constexpr Index stretch = Index{1} << 17;

/// They stand at `first` in `where`.
void check_ids(std::span<const i64> ids, Index first, const Config& config, const std::string& where,
               bool are_labels) {
  const auto bad = std::ranges::find_if(
      ids, [&](i64 id) { return (id < 0 || id >= config.vocab) && !(are_labels && id == ignored_label); });
  if (bad != ids.end()) {
    fail("token id ", *bad, " at position ", first + (bad - ids.begin()), " of ", where,
         " is out of range: the model's vocabulary has ids 0 to ", config.vocab - 1,
         are_labels ? ", and -100 is ignored." : ".");
  }
}

void check_size(Index rows, Index length, const Config& config) {
  if (rows < 1 || length < 1) {
    fail("the batch size and the sequence length must be positive, but are ", rows, " and ", length, ".");
  }
  check_length(length, config, "");
  if (rows > max_batch_tokens / length) {
    fail("a batch of ", rows, " x ", length, " tokens is past the limit of ", max_batch_tokens, ".");
  }
}

/// The first from `stride` on that has no divisor in common with `count`, and so visits all.
Index coprime_from(Index stride, Index count) {
  while (std::gcd(stride, count) != 1) ++stride;
  return stride;
}

/// The standard fixes what seed_seq and the engine give, but not what its distributions do.
std::mt19937_64 engine_for(std::uint64_t seed, Index number) {
  const auto counter = static_cast<std::uint64_t>(number);
  std::seed_seq words{seed, seed >> 32U, counter, counter >> 32U};
  return std::mt19937_64(words);
}

}  // namespace

void check_length(Index length, const Config& config, const std::string& context) {
  if (length > config.positions) {
    fail(context, "a sequence of ", length, " tokens is past the model's limit of ", config.positions,
         " positions (", config.is_gpt2() ? "n_positions" : "max_position_embeddings", ").");
  }
}

void append_text(IdList& text, std::span<const i64> ids, const Config& config) {
  check_ids(ids, text.size(), config, "the text", false);
  text.append(ids);
}

void Examples::add(const tg::Example& example, const Config& config) {
  check_ids(example.tokens, 0, config, text("conversation ", ++count_), false);
  longest_ = std::max(longest_, lm::places_for(example));
  std::vector<i64> coded = {std::ssize(example.tokens)};
  for (std::size_t i = 0; i < example.tokens.size(); ++i)
    coded.push_back(2 * example.tokens[i] + (example.counts[i] ? 1 : 0));
  ids_.append(coded);
}

std::vector<tg::Example> Examples::next(Index& place, Index tokens) const {
  std::vector<tg::Example> examples;
  for (const Index end = std::min(place + tokens, ids_.size()); place < end;) {
    const Index length = ids_.read(place++, 1)[0];
    tg::Example& example = examples.emplace_back();
    for (const i64 code : ids_.read(std::exchange(place, place + length), length)) {
      example.tokens.push_back(code / 2);
      example.counts.push_back(code % 2 != 0);
    }
  }
  return examples;
}

Batches::Batches(Index rows, Index length, IdList inputs)
    : rows_(rows), length_(length), inputs_(std::move(inputs)) {}

Batches Batches::from_file(const std::filesystem::path& path, const Config& config) {
  const tgraph::SafetensorsFile file(path);
  const std::string context = path.string() + ": ";
  const auto shape = file.shape("input_ids");
  if (shape.size() != 3 || std::ranges::min(shape) == 0) {
    fail(context, "input_ids has shape ", shape_text(shape),
         ", but must be [steps, batch, seq] and not empty.");
  }
  if (file.shape("labels") != shape) {
    fail(context, "labels has shape ", shape_text(file.shape("labels")), ", but input_ids has ",
         shape_text(shape), ".");
  }
  check_length(shape[2], config, context);

  const auto read = [&](const std::string& name, IdList& all) {
    for (const Index count = shape[0] * shape[1] * shape[2]; all.size() < count;) {
      std::vector<i64> ids(static_cast<std::size_t>(std::min(stretch, count - all.size())));
      file.read<i64>(name, ids, all.size());
      check_ids(ids, all.size(), config, name + " in " + path.string(), name == "labels");
      all.append(ids);
    }
  };
  Batches batches(shape[1], shape[2]);
  read("input_ids", batches.inputs_);
  read("labels", batches.labels_);
  return batches;
}

Batches Batches::from_tokens(IdList tokens, Index rows, Index length, const Config& config) {
  check_size(rows, length, config);
  if (tokens.empty()) fail("empty text: there are no tokens to predict.");
  if (tokens.size() == 1) fail("the text is too short: it has 1 token, and a prediction needs 2.");
  length = std::min(length, tokens.size() - 1);
  return {rows, length, std::move(tokens)};
}

Batches Batches::from_examples(const Examples& examples, Index rows, Index length, const Config& config,
                               std::string& notice) {
  check_size(rows, length, config);
  Batches all(rows, length);
  Index cut = 0, left_out = 0;
  std::vector<tg::Example> some;
  for (Index place = 0; !(some = examples.next(place, std::max(stretch, 8 * length))).empty();) {
    const lm::Packing packing = lm::pack(some, 1, length);
    for (const TokenBatch& row : packing.batches) {
      all.inputs_.append(row.tokens.values());
      all.labels_.append(row.labels.values());
      all.positions_.append(row.positions.values());
    }
    cut += packing.cut;
    left_out += packing.left_out;
  }
  const Index filled = all.inputs_.size() / length;
  if (filled == 0) fail("no answer begins within the ", length, " tokens of a row. Give a larger --seq.");
  all.rows_ = std::min(rows, filled);
  notice = text(examples.count(), " conversations in ", filled, " rows of ", length, " tokens; ", cut,
                " were cut");
  if (left_out > 0) notice += text(", and ", left_out, " of those kept no answer");
  return all;
}

Index Batches::count() const { return (places() + rows_ * length_ - 1) / (rows_ * length_); }

std::string Batches::fingerprint() const {
  const std::array<i64, 4> parts = {static_cast<i64>(inputs_.hash()), static_cast<i64>(labels_.hash()),
                                    is_text() ? 0 : rows_, is_text() ? 0 : length_};
  return text(std::hex, XXH3_64bits(parts.data(), sizeof parts));
}

std::vector<Index> Batches::rows_of(Index step) const {
  if (step < 0) fail("there is no batch ", step, ": they count from 0.");
  std::vector<Index> firsts;
  for (Index first = step % count() * rows_ * length_; std::ssize(firsts) < rows_ && first < places();
       first += length_)
    firsts.push_back(first);
  return firsts;
}

TokenBatch Batches::windows_at(const std::vector<Index>& firsts) const {
  // Attention is causal, so padding at the end changes no prediction before it.
  TokenBatch batch(std::ssize(firsts), length_);
  for (Index row = 0; const Index first : firsts) {
    const Index size = std::min(length_, places() - first);
    std::ranges::copy(inputs_.read(first, size), &batch.tokens(row, 0));
    std::ranges::copy(is_text() ? inputs_.read(first + 1, size) : labels_.read(first, size),
                      &batch.labels(row, 0));
    i64* const positions = &batch.positions(row++, 0);
    positions_.empty() ? std::iota(positions, positions + length_, 0)
                       : void(std::ranges::copy(positions_.read(first, size), positions));
  }
  return batch;
}

TokenBatch Batches::operator[](Index step) const { return windows_at(rows_of(step)); }

TokenBatch Batches::sample(Index step, std::uint64_t seed) const {
  std::vector<Index> firsts = rows_of(step);
  if (is_text()) {
    std::mt19937_64 random = engine_for(seed, step);
    firsts.resize(static_cast<std::size_t>(rows_));
    for (Index& first : firsts)
      first = static_cast<Index>(random() % static_cast<std::uint64_t>(places() - length_ + 1));
  } else if (!positions_.empty()) {
    std::mt19937_64 random = engine_for(seed, step / count());
    const Index rows = places() / length_;
    const auto draw = [&] { return static_cast<Index>(random() % static_cast<std::uint64_t>(rows)); };
    // Not so short a stride that a batch has neighbours.
    const Index start = draw(), stride = coprime_from(rows / 4 + draw() / 2 + 1, rows);
    for (Index& first : firsts) first = (start + first / length_ * stride) % rows * length_;
  }
  return windows_at(firsts);
}

std::vector<TokenBatch> Batches::trial() const {
  constexpr Index enough_labels = 256, most_batches = 32;
  constexpr std::uint64_t seed = 0x747269616c;  // not one that a run is likely to have
  const Index total = is_text() ? most_batches : count();
  const Index stride = coprime_from(total * 5 / 8 + 1, total);  // not neighbours first
  std::vector<TokenBatch> batches;
  for (Index i = 0, at = total / 2, labels = 0;
       i < total && labels < enough_labels && std::ssize(batches) < most_batches;
       ++i, at = (at + stride) % total) {
    TokenBatch batch = sample(at, seed);
    labels += batch.counted();
    if (batch.counted() > 0) batches.push_back(std::move(batch));
  }
  return batches;
}

}  // namespace gpt
