// The work that no example times by itself: binding GPT-2, MiniLM's forward pass, attention alone, and a
// block of the sensor model.
#include <embed/model.hpp>
#include <sensor/network.hpp>
#include <tgraph/io/safetensors.hpp>
#include <tgraph/io/weights.hpp>
#include <tgraph/lm/config.hpp>
#include <tgraph/lm/gpt2.hpp>

#include "job.hpp"

namespace {

namespace tg = tgraph;
using tg::f32, tg::i64, tg::Index, tg::size, tg::Value;

/// Planning, layout and allocation of a trainer, and with `trains` its first step too.
json bind_gpt(const json& job) {
  const json& sizes = job.at("config");
  tg::lm::Config config;
  config.vocab = sizes.at("vocab_size");
  config.positions = sizes.at("n_positions");
  config.embed = sizes.at("n_embd");
  config.heads = sizes.at("n_head");
  config.layers = sizes.at("n_layer");
  config.features = config.embed / config.heads;
  config.hidden = 4 * config.embed;
  const Index batch = job.at("batch"), seq = job.at("seq");
  const std::string budget = job.value("budget", "");
  const bool trains = job.at("trains");
  const tg::Options options{.sizes = config.options(batch, seq).sizes,
                            .budget = budget.empty() ? tg::Budget() : tg::Budget(budget),
                            .clip = 1};
  tg::Weights<tg::lm::Gpt2> weights(options.sizes);
  if (trains) weights.randomize(0, config.initializer_range);
  for (const char* gain : {"h.ln_1.weight", "h.ln_2.weight", "ln_f.weight"}) weights.at(gain).fill(1);
  tg::Tensor<i64, tg::lm::Batch, tg::lm::Seq> tokens({batch, seq}), positions({batch, seq});
  for (i64 place = 0; i64 & position : positions.values()) position = place++ % seq;
  for (i64 place = 0; i64 & token : tokens.values()) token = 7919 * place++ % config.vocab;
  json report;
  report["ms"] = time_steps(job, [&] {
    auto trainer = tg::bind<tg::lm::loss<tg::lm::Gpt2>>(weights, tg::AdamW{}, options);
    report["facts"]["activation_bytes"] = trainer.plan().activation_bytes;
    if (trains) trainer.step(tokens, tokens, positions);
  });
  return report;
}

/// The file has the tokens, and each parameter with its layers stacked.
json minilm(const json& job) {
  using namespace embed::model;
  const tg::SafetensorsFile file(job.at("file").get<std::string>());
  const auto words = file.shape("embeddings.word_embeddings.weight"), ids = file.shape("tokens");
  const auto hidden = file.shape("encoder.layer.intermediate.dense.bias");
  const Index heads = job.at("heads");
  auto weights = tg::weights_for<sentence_embeddings>(
      {.sizes = {size<Vocab>(words[0]), size<Position>(ids[1]), size<TokenType>(2), size<Embed>(words[1]),
                 size<Head>(heads), size<Feature>(words[1] / heads), size<Layer>(hidden[0]),
                 size<Hidden>(hidden[1])},
       .weights = format_of<tg::DType>(job)});
  for (const std::string& name : weights.names())
    weights.at(name).load([&](Index first, std::span<f32> run) { file.read<f32>(name, run, first); });
  tg::Tensor<i64, Batch, Seq> tokens({ids[0], ids[1]});
  tg::Tensor<i64, Batch> lengths({ids[0]});
  file.read<i64>("tokens", tokens.values());
  std::ranges::fill(lengths.values(), ids[1]);
  auto program = tg::bind<sentence_embeddings>(weights, {.sizes = {size<Batch>(ids[0]), size<Seq>(ids[1])}});
  json report;
  report["ms"] =
      time_steps(job, [&] { report["values"]["output"] = samples_of(program(tokens, lengths).values()); });
  return report;
}

using tg::lm::Feature, tg::lm::Head, tg::lm::Key, tg::lm::Seq;
using Heads = Value<f32, Head, Seq, Feature>;

struct Operands {
  BOOST_HANA_DEFINE_STRUCT(Operands, (Heads, q), (Heads, k), (Heads, v));
};

constexpr Heads attend(Heads q, Heads k, Heads v) {
  return tg::attention<Feature, Key>(q, tg::rename<Seq, Key>(k), tg::rename<Seq, Key>(v),
                                     tg::causal_mask<Seq, Key>(q));
}

/// The output is a result too, so that no side can leave out a part of the forward pass.
constexpr std::tuple<Heads, Heads, Heads, Heads> gradients(Heads q, Heads k, Heads v, Heads upstream) {
  const Heads output = attend(q, k, v);
  const Operands found = tg::grad(tg::sum(output * upstream), Operands{q, k, v});
  return {output, found.q, found.k, found.v};
}

json attention(const json& job) {
  const Index heads = job.at("heads"), seq = job.at("seq"), width = job.at("width");
  const auto operand = [&](std::uint32_t seed) {
    tg::Tensor<f32, Head, Seq, Feature> tensor({heads, seq, width});
    fill_pattern(tensor.values(), seed);
    return tensor;
  };
  const auto q = operand(1), k = operand(2), v = operand(3), upstream = operand(4);
  const tg::Options options{.sizes = {size<Head>(heads), size<Seq>(seq), size<Feature>(width)}};
  json report;
  if (job.at("backward")) {
    auto program = tg::bind<gradients>(options);
    report["ms"] = time_steps(job, [&] {
      const auto [output, dq, dk, dv] = program(q, k, v, upstream);
      report["values"] = {{"output", samples_of(output.values())},
                          {"dq", samples_of(dq.values())},
                          {"dk", samples_of(dk.values())},
                          {"dv", samples_of(dv.values())}};
    });
  } else {
    auto program = tg::bind<attend>(options);
    report["ms"] =
        time_steps(job, [&] { report["values"]["output"] = samples_of(program(q, k, v).values()); });
  }
  return report;
}

/// The same block again and again, as one stream. The values are those of the second.
json sensor_block(const json& job) {
  using namespace sensor::network;
  tg::Weights<Net> weights;
  tg::load_weights(weights, tg::SafetensorsFile(job.at("file").get<std::string>()));
  const Index length = job.at("block");
  tg::Tensor<f32, Stream, Time, Axis> block({1, length, sensor::axes});
  fill_pattern(block.values(), 1);
  auto program = tg::bind<estimate>(weights, {.sizes = {size<Stream>(1), size<Time>(length)}});
  program(block);
  json report;
  report["values"]["output"] = samples_of(program(block).values());
  report["ms"] = time_steps(job, [&] { program(block); });
  return report;
}

}  // namespace

int main() {
  return serve({{"bind", bind_gpt}, {"minilm", minilm}, {"attention", attention}, {"sensor", sensor_block}});
}
