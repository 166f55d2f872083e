// What the language models' annotations come to, their generator, and their folders. Their values are
// compared with transformers' through the gpt example.
#include <catch2/catch_test_macros.hpp>
#include <tgraph/lm/lm.hpp>

#include "support/files.hpp"
#include "support/library.hpp"

namespace {

using namespace tg::lm;
using tg::i64, tg::Index, tg::test::ScratchFolder;
using Text = Generator::Text;

/// A GPT-2 with lively weights.
struct Small {
  static Config written_in(const ScratchFolder& folder) {
    folder.write("config.json",
                 R"({"vocab_size": 11, "n_positions": 150, "n_embd": 12, "n_head": 2, "n_layer": 2})");
    return read_config(folder.path());
  }
  Small() {
    for (const std::string& name : weights.names()) weights.at(name).randomize(1, 0.6);
  }
  static Text prompt(Index length) {
    Text tokens;
    while (std::ssize(tokens) < length)
      tokens.push_back((std::ssize(tokens) * std::ssize(tokens) + length) % 11);
    return tokens;
  }

  ScratchFolder folder;
  Config config = written_in(folder);
  tg::Weights<Gpt2> weights{config.options(1, 1).sizes};
};

constexpr auto in_each_block(bool backward) {
  const std::vector<tg::Collective> all = tg::Training<loss<Gpt2>>::collectives();
  const auto counts = [&](const tg::Collective& each) { return each.in_repeat && each.backward == backward; };
  const auto is_sum = [&](const tg::Collective& each) {
    return counts(each) && each.kind == "all_reduce" && each.axis == "tp";
  };
  return std::pair{std::ranges::count_if(all, counts), std::ranges::count_if(all, is_sum)};
}

constexpr std::pair<std::ptrdiff_t, std::ptrdiff_t> two_all_reduces{2, 2};
static_assert(in_each_block(false) == two_all_reduces && in_each_block(true) == two_all_reduces);
static_assert(tg::Training<loss<Gpt2>>::count("update") == 1);

}  // namespace

TEST_CASE("a plan for 1,024 ranks needs no ranks") {
  using tg::size;
  const auto plan = [](const char* mesh, double split_stream) {
    return tg::plan_for<loss<Gpt2>>(
        tg::AdamW{},
        {.sizes = {size<Batch>(256), size<Seq>(1024), size<Position>(1024), size<Vocab>(50257),
                   size<Embed>(1024), size<Head>(16), size<Feature>(64), size<Hidden>(4096), size<Layer>(24)},
         .mesh = tg::MeshShape(mesh),
         .settings = {{"sequence_parallel", split_stream}}});
  };
  const tg::Plan alone = plan("", 0);
  const tg::Plan spread = plan("dp=128,tp=8", 0);
  CHECK(alone.collectives.empty());
  CHECK(spread.state_bytes * 7 < alone.state_bytes);
  CHECK(std::ranges::count(spread.collectives, "gradients", &tg::Collective::of) == 1);

  const tg::Plan split = plan("dp=128,tp=8", 1);
  CHECK(split.activation_bytes < spread.activation_bytes);
  for (const tg::Collective& each : split.collectives) {
    if (each.in_repeat) CHECK((each.kind == "all_gather" || each.kind == "reduce_scatter"));
  }
}

TEST_CASE_METHOD(
    Small,
    "a generator gives the likeliest tokens of the whole model, in pieces, in batches and past the window") {
  const std::vector<Text> prompts = {prompt(1), prompt(147), prompt(70)};
  std::vector<Text> expected;
  for (Text text : prompts) {
    expected.emplace_back();
    for (int added = 0; added < 6; ++added) {
      const auto seen = std::span<const i64>(text).last(std::min<std::size_t>(text.size(), 150));
      tg::Eager eager;
      const Tokens tokens = eager(tg::TensorView<const i64, Batch, Seq>({1, std::ssize(seen)}, seen));
      const auto all = logits(eager(weights), tokens, tg::broadcast<Batch, Seq>(tg::iota<Seq>(tokens)));
      text.push_back(eager.read(tg::argmax<Vocab>(tg::take<Seq>(all, std::ssize(seen) - 1)))(0));
      expected.back().push_back(text.back());
    }
  }
  CHECK(std::set(expected.begin(), expected.end()).size() == 3);
  for (const auto& [rows, length] : {std::pair(1, 150), {2, 32}, {3, 1}}) {
    Generator generator(weights, config, config.options(rows, length), {.samples = false, .most_tokens = 6});
    CHECK(generator(prompts) == expected);
  }
}

TEST_CASE_METHOD(Small, "a generator reads only what a prompt does not share with the last text") {
  Generator generator(weights, config, config.options(1, 16), {.samples = false, .most_tokens = 3});
  Text text = prompt(40);
  const Text first = generator(text);
  CHECK(generator.tokens_read() == 42);
  CHECK(generator(text) == first);
  CHECK(generator.tokens_read() == 45);
  text[30] = (text[30] + 1) % 11;
  const Text changed = generator(text);
  CHECK(generator.tokens_read() == 57);
  generator.forget();
  CHECK(generator(text) == changed);
  CHECK(generator.tokens_read() == 99);
  CHECK_ERROR(generator(Text{11}), "token id 11 of the prompt");
  CHECK_ERROR(generator(Text{}), "the prompt is empty");
  CHECK_ERROR(generator(prompt(151)), "past the model's limit of 150");
}

TEST_CASE_METHOD(Small,
                 "a saved folder loads again, whole or in shards of 16 bits, and replaces no model unasked") {
  const auto saved = folder / "saved";
  const auto loaded = [&] {
    tg::Weights<Gpt2> again(config.options(1, 1).sizes);
    load(again, read_config(saved));
    return again.at("h.attn.c_attn.weight").values();
  };
  std::vector<float> expected = weights.at("h.attn.c_attn.weight").values();
  save(weights, config, saved);
  CHECK(loaded() == expected);
  CHECK_ERROR(save(weights, config, saved), "which this run did not make");
  save(weights, config, saved, {.overwrite = true, .storage = {tg::DType::bf16, 3000}});
  for (float& value : expected) value = tg::bf16(value);
  CHECK(loaded() == expected);
  CHECK((std::distance(std::filesystem::directory_iterator(saved), {}) >= 5 &&
         !has_file(saved, files::weights)));
  weights.at("ln_f.bias").fill(1e5);
  CHECK_ERROR(save(weights, config, saved, {.overwrite = true, .storage = {tg::DType::f16}}),
              "ln_f.bias is not finite in f16");
  CHECK(loaded() == expected);
  save(weights, config, saved, {.overwrite = true});
  CHECK(std::distance(std::filesystem::directory_iterator(saved), {}) == 2);
  CHECK_ERROR(load(weights, config), "has no model.safetensors");
}

TEST_CASE_METHOD(Small, "adapters are saved alone only if nothing else has changed, and otherwise merged") {
  save(weights, config, folder / "base");
  config = read_config(folder / "base");
  tg::Options options = config.options(1, 1);
  options.lora = {.rank = 2, .alpha = 3};
  auto adapted = tg::weights_for<next_token<Gpt2>>(options);
  load(adapted, config);
  const tg::ParameterViews views(adapted);
  for (const std::string& name : views.adapters()) adapted.at(name).randomize(2, 0.5);
  const auto text_of = [&](const tg::Weights<Gpt2>& of) {
    return Generator(of, config, config.options(1, 8), {.most_tokens = 40})(prompt(5));
  };
  const Text first = text_of(adapted);
  CHECK(first != text_of(weights));
  save(adapted, config, folder / "adapter");
  merge_adapter(weights, config, folder / "adapter");
  CHECK(text_of(weights) == first);

  merge_adapter(adapted, config, folder / "adapter");
  save(adapted, config, folder / "whole");
  load(weights, read_config(folder / "whole"));
  CHECK(text_of(weights) == text_of(adapted));
  CHECK(weights.at("h.attn.c_attn.weight").values() != adapted.at("h.attn.c_attn.weight").values());
  Destination alone(folder / "alone", config, true);
  CHECK_ERROR(save(adapted, config, &alone), "Save the whole model");
}

TEST_CASE(
    "packing puts each example whole into the fullest row that has room, and counts those that it cuts") {
  const auto example = [](i64 id, std::size_t length, std::size_t first) {
    tg::Example made{Text(length, id), std::vector<bool>(length)};
    std::fill(made.counts.begin() + static_cast<Index>(first), made.counts.end() - 1, true);
    return made;
  };
  const Packing packing = pack(
      std::vector{example(1, 4, 2), example(2, 5, 1), example(3, 3, 1), example(4, 9, 4), example(5, 9, 5)},
      2, 4);
  REQUIRE(packing.batches.size() == 2);
  CHECK((packing.cut == 2 && packing.left_out == 1));
  CHECK(std::ranges::equal(packing.batches[0].tokens.values(), Text{1, 1, 0, 0, 2, 2, 2, 3}));
  CHECK(std::ranges::equal(packing.batches[0].labels.values(), Text{-100, 1, -100, -100, 2, 2, 2, 3}));
  CHECK(std::ranges::equal(packing.batches[0].positions.values(), Text{0, 1, 0, 0, 0, 1, 2, 0}));
  CHECK(std::ranges::equal(packing.batches[1].labels.values(), Text{-100, -100, -100, 4}));
}
