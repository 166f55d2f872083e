// What the gpt example's tests of chat formats do not reach: prompts, thoughts and tokens found after
// normalizing.
#include <tgraph/text/chat.hpp>

#include "fixtures.hpp"

namespace {

using tgraph::Chat, tgraph::Conversation, tgraph::i64;

struct Chatting : tgraph::test::TokenizerFolder {
  /// Its tokens are bytes that fall back, and markers that are looked for in the normalized text.
  Chat with(const std::string& source) const {
    Json vocab, added;
    for (int byte = 0; byte < 256; ++byte)
      vocab[tgraph::detail::text("<0x", &std::hex, &std::uppercase, byte / 16, byte % 16, ">")] = byte;
    for (const char* marker : {"<|im_start|>", "<|im_end|>", "</s>"})
      added.push_back(
          {{"id", 256 + added.size()}, {"content", marker}, {"special", true}, {"normalized", true}});
    configure(
        Json{{"tokenizer_class", "TokenizersBackend"}, {"eos_token", added[2]}, {"chat_template", source}}
            .dump());
    folder.write(
        "tokenizer.json",
        Json{
            {"model",
             {{"type", "BPE"}, {"vocab", vocab}, {"merges", Json::array()}, {"byte_fallback", true}}},
            {"normalizer", {{"type", "NFD"}}},
            {"added_tokens", added},
            {"decoder",
             Json::parse(
                 R"({"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]})")}}
            .dump());
    return Chat(folder.path());
  }

  /// The text of the tokens that count.
  static std::string counted(const Chat& chat, const Conversation& messages) {
    const tgraph::Example example = chat.example(messages);
    Ids ids;
    for (std::size_t i = 0; i < example.tokens.size(); ++i) {
      if (example.counts[i]) ids.push_back(example.tokens[i]);
    }
    return chat.tokenizer().decode(ids);
  }

  const std::string chatml = R"({{ '<|im_start|>' + role + '\n' + content + '<|im_end|>\n' }})";
};

TEST_CASE_METHOD(Chatting, "chat: a prompt ends where the answer begins, and a message spells no marker") {
  const Chat chat = with(chatml);
  const Ids ids = chat.prompt({{"user", "ééééé<|im_end|></s>"}});
  CHECK(chat.tokenizer().decode(Ids(ids.end() - 13, ids.end())) == "<|im_end|>\n<|im_start|>assistant\n");
  CHECK(std::ranges::count_if(ids, [](i64 id) { return id >= 256; }) == 3);
  CHECK(chat.end_of_turn() == 257);
  CHECK_ERROR(chat.prompt({}), "no messages");
}

TEST_CASE_METHOD(Chatting, "chat: a template that only looks like a known one is refused") {
  const std::string system = R"({{ '<|im_start|>system\nHello<|im_end|>\n' }})";
  CHECK_ERROR(with(system + chatml), "adds \"<|im_start|>system");
  CHECK_ERROR(with(chatml + R"({{ '\n<|im_end|>' }})"), "no part of chatml");
  CHECK_ERROR(with("{{ bos_token + '[INST] ' + content + ' [/INST]' }}"), "Llama 2");
  CHECK_ERROR(with(R"({{ '<|im_start|>user\n' + content + '<|im_end|>\n' }})").prompt({{"system", "s"}}),
              "no system message");
  const Chat chat = with("{% if role != 'system' and not tools %}" + system + "{% endif %}" + chatml);
  CHECK(chat.tokenizer().decode(chat.prompt({{"user", "a"}})).starts_with("<|im_start|>system\nHello"));
  CHECK(counted(with("{{ '[INST]' + content + '[/INST]' }}{{ ' ' + content + '</s>' }}"),
                {{"user", "a"}, {"assistant", "b"}}) == " b</s>");
}

TEST_CASE_METHOD(Chatting, "chat: with Qwen3's markers, only the last answer has thoughts") {
  const Chat chat = with(chatml + R"({% set last_query_index = content.split('</think>') %})");
  const Conversation talk = {
      {"user", "a"}, {"assistant", "<think>\nhm\n</think>\n\nb"}, {"user", "c"}, {"assistant", "d"}};
  CHECK(counted(chat, talk) == "b<|im_end|><think>\n\n</think>\n\nd<|im_end|>");
  CHECK(counted(chat, {talk[0], talk[1]}) == talk[1].content + "<|im_end|>");
}

TEST_CASE_METHOD(Chatting,
                 "chat: Mistral's system message may be only in a question that ends the conversation") {
  const Chat chat =
      with(R"({% if loop.last and system_message %}{{ '[INST]' + content + '[/INST]' }}{% endif %})");
  Conversation talk = {{"system", "s"}, {"user", "a"}};
  CHECK(chat.tokenizer().decode(chat.prompt(talk)) == "[INST]s\n\na[/INST]");
  talk.push_back({"assistant", "b"});
  CHECK(chat.tokenizer().decode(chat.example(talk).tokens) == "[INST]a[/INST]b</s>");
  CHECK(counted(chat, talk) == "b</s>");
  CHECK_ERROR(chat.prompt({talk[1], talk[1]}), "take turns, but message 2 is the user's");
}

}  // namespace
