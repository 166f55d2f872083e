// `generate` and `chat`. Every rank has a generator, and the first reads and prints.
#pragma once

#include <unistd.h>

#include <common/files.hpp>
#include <iostream>
#include <tgraph/comm/verdict.hpp>
#include <tgraph/lm/generator.hpp>

#include "report.hpp"
#include "tokenizer.hpp"

namespace gpt {

class Talk {
 public:
  using Text = lm::Generator::Text;

  Talk(const Flags& flags, const Config& config)
      : flags_(flags), config_(config), tokenizer_(config), how_(lm::read_generation(config)) {
    how_.samples = how_.samples || flags.temperature || flags.top_k || flags.top_p || flags.min_p;
    how_.temperature = flags.temperature.value_or(how_.temperature);
    how_.top_k = flags.top_k.value_or(how_.top_k);
    how_.top_p = flags.top_p.value_or(how_.top_p);
    how_.min_p = flags.min_p.value_or(how_.min_p);
    how_.repetition_penalty = flags.repetition_penalty.value_or(how_.repetition_penalty);
    if (flags.tokens) how_.most_tokens = flags.tokens;
    how_.known_tokens = tokenizer_.size();
    if (is_chat()) {
      tokenizer_.start_chat(flags);
      how_.stops.push_back(tokenizer_.end_of_turn());
      how_.most_tokens = how_.most_tokens.value_or(512);
      if (flags.system) history_.push_back({"system", *flags.system});
      tg::Conversation sample = history_;
      sample.push_back({"user", ""});
      static_cast<void>(
          tokenizer_.prompt(sample));  // what the format refuses, it refuses before the model loads
      return;
    }
    for (const std::string& prompt : flags.prompts) {
      check_length(std::ssize(prompts_.emplace_back(tokenizer_.encode(prompt))), config, "--prompt: ");
      if (prompts_.back().empty() && !how_.start)
        fail("--prompt is empty, and the model has no token to start from.");
      if (const Index length = std::ssize(prompts_.back());
          !how_.most_tokens && how_.max_length.value_or(length + 1) <= length) {
        const char* const file = lm::has_file(flags.model, lm::files::generation_config)
                                     ? lm::files::generation_config
                                     : lm::files::config;
        fail((config.folder / file).string(), ": max_length is ", how_.max_length.value_or(0),
             ", and the prompt has ", length, " tokens. Give --tokens.");
      }
    }
  }

  [[nodiscard]] const lm::Generation& how() const { return how_; }
  [[nodiscard]] Index rows() const { return std::clamp<Index>(std::ssize(prompts_), 1, 64); }

  /// The most tokens of a row in one run, which bounds the activations of a long prompt.
  [[nodiscard]] Index length() const {
    return std::min(config_.positions, std::max<Index>(512 / rows(), 64));
  }

  void run(lm::Generator& generator, tg::Communicator& ranks) {
    if (ranks.rank() == 0) {
      write_plan(flags_, generator.plan());
      log_.emplace(flags_);
    }
    is_chat() ? chat(generator, ranks) : generate(generator, ranks.rank() == 0);
    if (ranks.rank() == 0)
      std::cerr << random_weights_notice(flags_);  // last, so that it never stands beside an error
  }

 private:
  [[nodiscard]] bool is_chat() const { return flags_.command == "chat"; }

  /// Prints each character as it is complete, and returns them all.
  std::string answer(lm::Generator& generator, const Text& prompt, bool speaks) {
    std::string said;
    Index read = generator.tokens_read();
    generator(prompt, [&](Index /*prompt*/, i64 token) {
      if (!speaks) return;
      std::map<std::string, Index> more;
      if (is_chat()) more["read"] = generator.tokens_read() - std::exchange(read, generator.tokens_read());
      log_->add(token, more);
      if (std::ranges::count(how_.stops, token) == 0) said += print(tokenizer_.add(token));
    });
    if (!speaks) return said;
    said += print(tokenizer_.finish());
    print("\n");
    return said;
  }

  static std::string print(const std::string& words) {
    std::cout << words;
    common::flush_output();
    return words;
  }

  /// How a token is spelled may depend on those before it.
  void repeat_prompt(std::size_t number) {
    for (const i64 id : prompts_[number]) tokenizer_.add(id);
    print(flags_.prompts[number]);
  }

  void generate(lm::Generator& generator, bool speaks) {
    if (prompts_.size() == 1) {
      generator.check(prompts_[0]);
      if (speaks) repeat_prompt(0);
      answer(generator, prompts_[0], speaks);
      return;
    }
    const std::vector<Text> added = generator(prompts_, [&](Index prompt, i64 token) {
      if (speaks) log_->add(token, {{"prompt", prompt}});
    });
    for (std::size_t number = 0; speaks && number < added.size(); ++number) {
      repeat_prompt(number);
      for (const i64 id : added[number]) std::cout << tokenizer_.add(id);
      print(tokenizer_.finish() + '\n');
    }
  }

  void chat(lm::Generator& generator, tg::Communicator& ranks) {
    for (const bool speaks = ranks.rank() == 0;;) {
      Text prompt;
      tg::run_together(&ranks, [&] { prompt = speaks ? next_prompt() : Text(); });
      ranks.broadcast(prompt);
      if (prompt.empty()) return;
      std::string said = answer(generator, prompt, speaks);
      if (speaks) history_.push_back({"assistant", std::move(said)});
    }
  }

  /// Nothing at the end of the input. At a terminal, a line that cannot be used costs only that line.
  Text next_prompt() {
    const bool is_typed = isatty(STDIN_FILENO) != 0;
    for (std::string line; print(is_typed ? "> " : ""), std::getline(std::cin, line);) {
      if (lines_++ == 0 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
      if (line.ends_with('\r')) line.pop_back();
      if (line.find_first_not_of(" \t") == std::string::npos) continue;
      try {
        return prompt_with(line);
      } catch (const tg::Error& error) {
        if (!is_typed) fail("line ", lines_, ": ", error.what());
        std::cerr << "gpt: " << error.what() << '\n';
      }
    }
    if (is_typed) print("\n");
    return {};
  }

  /// Drops the oldest turns until there is room for an answer.
  Text prompt_with(const std::string& question) {
    tg::Conversation messages = history_;
    messages.push_back({"user", question});
    const Index first = flags_.system ? 1 : 0,
                room = config_.positions - std::min(how_.most_tokens.value_or(0), config_.positions / 4);
    Text prompt = tokenizer_.prompt(messages);
    for (; std::ssize(prompt) > room && std::ssize(messages) > first + 1;
         prompt = tokenizer_.prompt(messages))
      messages.erase(messages.begin() + first, messages.begin() + first + 2);
    check_length(std::ssize(prompt), config_, "");
    if (messages.size() <= history_.size())
      std::cerr << "gpt: the conversation is past the model's limit, and has lost its oldest turns\n";
    history_ = std::move(messages);
    return prompt;
  }

  const Flags& flags_;
  const Config& config_;
  Tokenizer tokenizer_;
  lm::Generation how_;
  std::vector<Text> prompts_;
  tg::Conversation history_;
  std::optional<TokenLog> log_;
  Index lines_ = 0;
};

}  // namespace gpt
