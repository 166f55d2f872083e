// Loads the weights, binds the model once for the largest batch, and runs every batch through it.
#include "run.hpp"
#include <common/error.hpp>

#include <common/files.hpp>
#include <iostream>
#include <numeric>
#include <tgraph/io/tensor_map.hpp>

#include "folder.hpp"
#include "model.hpp"
#include "sentences.hpp"

namespace embed {
namespace {

namespace fs = std::filesystem;
using namespace model;
using tg::size;

template <class T>
using Rows = std::vector<std::vector<T>>;

tg::Weights<Bert> read_weights(const Flags& flags, const Config& config) {
  auto weights = tg::weights_for<sentence_embeddings>(
      {.sizes = {size<Vocab>(config.vocab), size<Position>(config.positions),
                 size<TokenType>(config.token_types), size<Embed>(config.embed), size<Head>(config.heads),
                 size<Feature>(config.embed / config.heads), size<Hidden>(config.hidden),
                 size<Layer>(config.layers)},
       .weights = !flags.weights            ? tg::DType::f32
                  : flags.weights == "int8" ? tg::DType::int8
                                            : tg::DType::int4});
  // A file has each layer apart, and heads not factored out.
  tg::TensorMap map{.ignored = {"pooler", "embeddings.position_ids"}};
  const std::string stack = "encoder.layer.";
  for (std::string name : weights.names()) {
    std::vector<int> dims;
    if (name.find(".self.") != std::string::npos)
      dims = name.ends_with("bias") ? std::vector{2} : std::vector{2, 1};
    if (name.ends_with("attention.output.dense.weight")) dims = {1, 2};
    map.tensors.push_back({name.starts_with(stack) ? name.insert(stack.size(), "{}.") : name, dims});
  }
  tg::load_weights(weights, tg::SafetensorsFile::path_in(config.bert), map);
  return weights;
}

void check_plan_is_no_input(const Flags& flags) {
  common::Claims claims;
  claims.keep("--text", flags.text);
  const auto options = fs::directory_options::skip_permission_denied;
  for (const auto& entry : fs::recursive_directory_iterator(flags.model, options)) {
    claims.keep("--model", entry.path());
  }
  claims.overwrite("--plan", *flags.plan);
}

Rows<f32> embed_all(const Flags& flags, const Config& config, const Sentences& text) {
  const Rows<i64>& sentences = text.ids;
  // Longest first, so that a batch has sentences of like length and little padding.
  std::vector<std::size_t> order(sentences.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  const auto length_of = [&](std::size_t sentence) { return std::ssize(sentences[sentence]); };
  std::ranges::sort(order, {},
                    [&](std::size_t sentence) { return std::pair(-length_of(sentence), sentence); });

  const tg::Options options = {
      .sizes = {size<Batch>(std::min(flags.batch, std::ssize(order))), size<Seq>(length_of(order.front()))},
      .budget = flags.budget ? tg::Budget(*flags.budget) : tg::Budget(),
      .settings = {{"epsilon", config.epsilon},
                   {"normalize", config.normalize ? 1 : 0},
                   {"pooling", static_cast<double>(config.pooling)},
                   {"prompt_tokens", config.pools_prompt ? 0 : static_cast<double>(text.prompt_tokens)}}};
  auto program = tg::bind<sentence_embeddings>(read_weights(flags, config), options);
  if (flags.plan) common::write_plan(*flags.plan, program.plan());

  Rows<f32> embeddings(sentences.size());
  for (Index first = 0; first < std::ssize(order); first += flags.batch) {
    const auto batch = order.begin() + first;
    const Index rows = std::min(flags.batch, std::ssize(order) - first);
    tg::Tensor<i64, Batch, Seq> tokens({rows, length_of(batch[0])});
    tg::Tensor<i64, Batch> lengths({rows});
    for (Index row = 0; row < rows; ++row) {
      std::ranges::copy(sentences[batch[row]], &tokens(row, 0));
      lengths(row) = length_of(batch[row]);
    }
    const auto result = program(tokens, lengths);
    if (!std::ranges::all_of(result.values(), [](f32 value) { return std::isfinite(value); })) {
      common::fail("an embedding is not finite: the model's weights overflow.");
    }
    for (Index row = 0; row < rows; ++row) {
      embeddings[batch[row]].assign(&result(row, 0), &result(row, 0) + config.width);
    }
  }
  return embeddings;
}

template <class T>
void print(const Rows<T>& rows) {
  std::cout.precision(std::numeric_limits<f32>::max_digits10);
  for (const std::vector<T>& row : rows) {
    const char* gap = "";
    for (const T number : row) std::cout << std::exchange(gap, " ") << number;
    std::cout << '\n';
  }
  common::flush_output();
}

}  // namespace

void run(const Flags& flags) {
  const Config config = read_config(flags.model);
  if (flags.plan) check_plan_is_no_input(flags);
  const Sentences text = read_sentences(flags.text, config);
  flags.ids ? print(text.ids) : print(embed_all(flags, config, text));
  if (const std::size_t cut = text.cut_lines.size(); cut > 0) {
    std::cerr << "embed: " << cut << (cut == 1 ? " line was" : " lines were") << " cut to the limit of "
              << config.max_tokens << " tokens" << (cut == 1 ? ": line " : "; the first is line ")
              << text.cut_lines.front() << ".\n";
  }
}

}  // namespace embed
