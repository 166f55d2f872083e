// Teaches a Llama-family model from conversations, with LoRA, saves the adapters and asks a question.
// Usage: 7_finetune MODEL CONVERSATIONS.jsonl ADAPTERS QUESTION
#include <iostream>
#include <tgraph/lm/lm.hpp>

namespace tg = tgraph;
namespace lm = tgraph::lm;

int main(int argc, char** argv) try {
  if (argc != 5) throw tg::Error("usage: 7_finetune MODEL CONVERSATIONS.jsonl ADAPTERS QUESTION");
  const lm::Config config = lm::read_config(argv[1]);
  const tg::Chat chat(argv[1]);
  const lm::Packing data = lm::pack(chat.examples(argv[2]), /*rows=*/1, /*length=*/256);

  tg::Options options = config.options(/*rows=*/1, /*length=*/256);
  options.lora = {.rank = 8, .targets = {"layers"}};
  auto weights = tg::weights_for<lm::loss<lm::Llama>>(options);
  lm::load(weights, config);

  auto trainer = tg::bind<lm::loss<lm::Llama>>(weights, tg::AdamW{.lr = 1e-3}, options);
  for (int pass = 0; pass < 12; ++pass) {
    for (const lm::TokenBatch& batch : data.batches)
      std::cout << "loss " << trainer.step(batch.tokens, batch.labels, batch.positions).loss << '\n';
  }
  lm::save(weights, config, argv[3]);

  lm::Generator generator(weights, config, options, {.samples = false, .stops = {chat.end_of_turn()}});
  std::cout << chat.tokenizer().decode(generator(chat.prompt({{"user", argv[4]}}))) << '\n';
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
