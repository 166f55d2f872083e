// Checks token ids against the model and cuts them into batches.
#include "data.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <tgraph/io/block_hashes.hpp>
#include <tgraph/io/safetensors.hpp>
#include <utility>

namespace gpt {
namespace {

using tgraph::detail::ceil_div;
using tgraph::detail::fail;
using tgraph::detail::shape_text;

constexpr Index max_batch_tokens = Index{1} << 30;

}  // namespace

void check_length(Index length, const Config& config, const std::string& context) {
  if (length > config.positions) {
    fail(context, "a sequence of ", length, " tokens is past the model's limit of ", config.positions,
         " positions (n_positions).");
  }
}

void check_ids(const std::vector<i64>& ids, const Config& config, const std::string& where, bool are_labels) {
  const auto bad = std::ranges::find_if(
      ids, [&](i64 id) { return (id < 0 || id >= config.vocab) && !(are_labels && id == ignored_label); });
  if (bad != ids.end()) {
    fail("token id ", *bad, " at position ", bad - ids.begin(), " of ", where,
         " is out of range: the model's vocabulary has ids 0 to ", config.vocab - 1,
         are_labels ? ", and -100 is ignored." : ".");
  }
}

Batches::Batches(Index rows, Index length, std::vector<i64> inputs, std::vector<i64> labels)
    : rows_(rows), length_(length), inputs_(std::move(inputs)), labels_(std::move(labels)) {}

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

  const auto read = [&](const std::string& name) {
    std::vector<i64> ids(static_cast<std::size_t>(shape[0] * shape[1] * shape[2]));
    file.read<i64>(name, ids);
    check_ids(ids, config, name + " in " + path.string(), name == "labels");
    return ids;
  };
  return {shape[1], shape[2], read("input_ids"), read("labels")};
}

Batches Batches::from_tokens(std::vector<i64> tokens, Index rows, Index length, const Config& config) {
  if (rows < 1 || length < 1) {
    fail("the batch size and the sequence length must be positive, but are ", rows, " and ", length, ".");
  }
  check_length(length, config, "");
  if (rows > max_batch_tokens / length) {
    fail("a batch of ", rows, " x ", length, " tokens is past the limit of ", max_batch_tokens, ".");
  }
  if (tokens.empty()) fail("empty text: there are no tokens to predict.");
  if (tokens.size() == 1) fail("the text is too short: it has 1 token, and a prediction needs 2.");
  check_ids(tokens, config, "the text", false);
  length = std::min(length, std::ssize(tokens) - 1);
  return {rows, length, std::move(tokens), {}};
}

Index Batches::count() const { return ceil_div(positions(), rows_ * length_); }

std::string Batches::fingerprint() const {
  const auto hash = [](std::span<const i64> ids) { return tgraph::detail::hash_of(std::as_bytes(ids)); };
  const std::array parts = {hash(inputs_), hash(labels_), is_text() ? 0 : rows_, is_text() ? 0 : length_};
  return tgraph::detail::text(&std::hex, hash(parts));
}

void Batches::append_window(Batch& batch, Index first) const {
  const Index size = std::min(length_, positions() - first);
  const auto inputs = inputs_.begin() + first;
  const auto labels = is_text() ? inputs + 1 : labels_.begin() + first;
  batch.inputs.insert(batch.inputs.end(), inputs, inputs + size);
  batch.labels.insert(batch.labels.end(), labels, labels + size);
  ++batch.rows;
  // Attention is causal, so padding at the end changes no prediction before it.
  batch.inputs.resize(static_cast<std::size_t>(batch.rows * length_), 0);
  batch.labels.resize(batch.inputs.size(), ignored_label);
}

Batch Batches::operator[](Index step) const {
  if (step < 0) fail("there is no batch ", step, ": they count from 0.");
  Batch batch{0, length_, {}, {}};
  for (Index first = (step % count()) * rows_ * length_; batch.rows < rows_ && first < positions();
       first += length_) {
    append_window(batch, first);
  }
  return batch;
}

Batch Batches::sample(Index step, std::uint64_t seed) const {
  if (!is_text()) return (*this)[step];
  // The standard fixes what seed_seq and the engine give, but not what its distributions do.
  const auto counter = static_cast<std::uint64_t>(step);
  std::seed_seq words{seed, seed >> 32U, counter, counter >> 32U};
  std::mt19937_64 random(words);
  const auto offsets = static_cast<std::uint64_t>(positions() - length_ + 1);
  Batch batch{0, length_, {}, {}};
  while (batch.rows < rows_) append_window(batch, static_cast<Index>(random() % offsets));
  return batch;
}

std::vector<Batch> Batches::trial() const {
  constexpr Index enough_labels = 256, most_batches = 32;
  constexpr std::uint64_t seed = 0x747269616c;  // not one that a run is likely to have
  const Index total = is_text() ? most_batches : count();
  // A stride with no common divisor visits all of them, and not neighbours first.
  Index stride = total * 5 / 8 + 1;
  while (std::gcd(stride, total) != 1) ++stride;
  std::vector<Batch> batches;
  for (Index i = 0, at = total / 2, labels = 0;
       i < total && labels < enough_labels && std::ssize(batches) < most_batches;
       ++i, at = (at + stride) % total) {
    Batch batch = sample(at, seed);
    labels += batch.counted();
    if (batch.counted() > 0) batches.push_back(std::move(batch));
  }
  return batches;
}

}  // namespace gpt
