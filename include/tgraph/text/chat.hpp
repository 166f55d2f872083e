// Conversations as tokens, in the format of a folder's chat template.
#pragma once

#include <functional>
#include <tgraph/text/chat_format.hpp>
#include <tgraph/text/message.hpp>
#include <tgraph/text/tokenizer.hpp>

namespace tgraph {

/// It never changes, so threads may share one.
class Chat {
  using Format = detail::tokenizing::ChatFormat;

 public:
  /// Thrown for a template that is missing or not recognized.
  struct UnknownFormat : Error {
    using Error::Error;
  };

  /// `format` is "chatml", "llama3" or "mistral". Without it, the template of `folder` must be one of those.
  Chat(const Tokenizer& tokenizer, const std::filesystem::path& folder, std::string_view format = {})
      : tokenizer_(tokenizer), format_(format_for(folder, format)) {
    const auto in_role = [&](const char* role) {
      const std::optional<std::string> token = tokenizer.token_in_role(role);
      if (!token)
        detail::fail(folder.string(), ": its tokenizer has no ", role, ", which its chat format needs.");
      return *token;
    };
    if (format_.has_bos) start_ = in_role("bos_token");
    if (format_.ends_with_eos) last_ = in_role("eos_token");
    end_ = is(Format::Kind::chatml)   ? "<|im_end|>"
           : is(Format::Kind::llama3) ? "<|eot_id|>"
                                      : in_role("eos_token");
    const std::vector<i64> ids = tokenizer.encode(end_, {.add_special_tokens = false});
    if (ids.size() != 1)
      detail::fail(folder.string(), ": its tokenizer has no token ", end_,
                   ", which ends a turn in its chat format.");
    end_id_ = ids[0];
    markers_ = {end_id_};
    for (const char* marker :
         {"<|im_start|>", "<|start_header_id|>", "<|end_header_id|>", "[INST]", "[/INST]"}) {
      if (const std::optional<i64> id = tokenizer.id_of(marker)) markers_.push_back(*id);
    }
  }

  explicit Chat(const std::filesystem::path& folder, std::string_view format = {})
      : Chat(Tokenizer(folder), folder, format) {}

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  /// The token that ends an answer.
  [[nodiscard]] i64 end_of_turn() const { return end_id_; }

  /// For a format that was named in place of the folder's, a template to save with the model. Otherwise
  /// empty.
  [[nodiscard]] std::string new_template() const {
    return format_.is_own ? "" : Format::usual_template(format_.kind);
  }

  /// The conversation, up to where the assistant's next answer begins.
  [[nodiscard]] std::vector<i64> prompt(const Conversation& messages) const {
    const Script script = written(messages, true);
    return tokens_of(script, 0, script.text.size());
  }

  /// What counts is what the assistant says, with the token that ends it.
  [[nodiscard]] Example example(const Conversation& messages) const {
    const Script script = written(messages, false);
    Example example;
    // No token crosses the end of a turn, so the text can be taken a turn at a time, from that token on.
    std::size_t from = 0;
    const auto add = [&](std::size_t answer, std::size_t end) {
      const std::vector<i64> all = tokens_of(script, from, end), before = tokens_of(script, from, answer);
      const Index given = std::ranges::mismatch(all, before).in1 - all.begin();
      for (Index i = from == 0 ? 0 : 1; i < std::ssize(all); ++i) {
        example.tokens.push_back(all[static_cast<std::size_t>(i)]);
        example.counts.push_back(i >= given);
      }
      from = end - end_.size();
    };
    for (const auto& [begin, end] : script.answers) add(begin, end);
    add(script.text.size(), script.text.size());
    return example;
  }

  /// The same for each line of a file of JSON objects with `messages`, each of which has a `role` and a
  /// `content`. An Error names the first line that is bad.
  [[nodiscard]] std::vector<Example> examples(const std::filesystem::path& file) const {
    std::vector<Example> all;
    for_each_example(file, [&](Example each) { all.push_back(std::move(each)); });
    return all;
  }

  /// The same one at a time, for a file of any size.
  void for_each_example(const std::filesystem::path& file, const std::function<void(Example)>& visit) const {
    Index number = 0;
    bool has_any = false;
    detail::for_each_line(file, SIZE_MAX, [&](const std::string& line) {
      ++number;
      if (line.find_first_not_of(" \t") == std::string::npos) return;
      Example made;
      try {
        made = example(parsed(line));
      } catch (const Error& error) {
        detail::fail(file.string(), ", line ", number, ": ", error.what());
      }
      has_any = true;
      visit(std::move(made));
    });
    if (!has_any) detail::fail(file.string(), " has no conversations.");
  }

 private:
  using Span = std::pair<std::size_t, std::size_t>;

  struct Script {
    std::string text;
    std::vector<Span> said, answers;  // what the messages brought; and the assistant's turns, with their ends

    void say(std::string_view words) {
      said.emplace_back(text.size(), text.size() + words.size());
      text += words;
    }
  };

  static Format format_for(const std::filesystem::path& folder, std::string_view name) {
    const auto recognized = detail::tokenizing::ChatTemplate(folder).recognize();
    const Format* const own = std::get_if<Format>(&recognized);
    if (name.empty() && own != nullptr) return *own;
    if (name.empty()) throw UnknownFormat(folder.string() + ": " + std::get<std::string>(recognized) + ".");
    const auto* const found = std::ranges::find(Format::names, name);
    if (found == Format::names.end())
      detail::fail("there is no chat format '", name, "'. There are chatml, llama3 and mistral.");
    const auto kind = static_cast<Format::Kind>(found - Format::names.begin());
    return own != nullptr && own->kind == kind ? *own : Format::usual(kind);
  }

  static Conversation parsed(const std::string& line) {
    using detail::fail;
    if (const std::string fault = detail::JsonLimits::fault_of(line); !fault.empty())
      fail("not valid JSON: ", fault, ".");
    const nlohmann::json json = nlohmann::json::parse(line);
    if (!json.contains("messages") || !json["messages"].is_array()) fail("it has no list of messages.");
    for (const char* key :
         {"system", "tools", "functions", "enable_thinking", "documents", "chat_template_kwargs"}) {
      if (json.contains(key) && !JsonFile::is_off(json[key]))
        fail("it has ", key, ", which is not supported.");
    }
    Conversation messages;
    for (const nlohmann::json& message : json["messages"]) {
      const std::size_t number = messages.size() + 1;
      for (const auto& [key, value] : message.items()) {
        const bool is_idle =
            key == "weight" ? value == 1 || value.is_null() : key == "name" || JsonFile::is_off(value);
        if (message.is_object() && key != "role" && key != "content" && !is_idle)
          fail("message ", number, " has ", key, ", which is not supported.");
      }
      for (const char* key : {"role", "content"}) {
        if (!message.contains(key) || !message[key].is_string())
          fail("message ", number, " has no string as its ", key, ".");
      }
      messages.push_back({message["role"].get<std::string>(), message["content"].get<std::string>()});
    }
    if (std::ranges::count(messages, "assistant", &Message::role) == 0)
      fail("no message is the assistant's, so there is nothing to learn.");
    return messages;
  }

  [[nodiscard]] bool is(Format::Kind kind) const { return format_.kind == kind; }

  [[nodiscard]] std::vector<i64> tokens_of(const Script& script, std::size_t begin, std::size_t end) const {
    EncodeOptions options{.add_special_tokens = false, .markers = markers_};
    for (auto span = std::ranges::lower_bound(script.said, Span{begin, 0});
         span != script.said.end() && span->second <= end; ++span)
      options.plain.emplace_back(span->first - begin, span->second - begin);
    return tokenizer_.encode(std::string_view(script.text).substr(begin, end - begin), options);
  }

  /// Without the white space at its ends if the format trims it, as Python's `strip` does.
  [[nodiscard]] std::string_view content_of(const Message& message) const {
    using namespace detail::tokenizing;
    std::string_view words = message.content;
    const bool trims = message.role == "assistant" ? format_.trims_answers : format_.trims_others;
    for (std::size_t before = 0; trims && before != words.size();) {
      before = words.size();
      words = without(without_trailing_space(without_leading_space(words)), "\x1C\x1D\x1E\x1F", true);
    }
    return words;
  }

  static std::string_view without(std::string_view words, std::string_view letters, bool at_both_ends) {
    words.remove_prefix(std::min(words.find_first_not_of(letters), words.size()));
    return at_both_ends ? words.substr(0, words.find_last_not_of(letters) + 1) : words;
  }

  [[nodiscard]] Script written(Conversation messages, bool asks) const {
    if (messages.empty()) detail::fail("the conversation has no messages.");
    for (std::size_t number = 1; const Message& message : messages) {
      if (message.role != "system" && message.role != "user" && message.role != "assistant")
        detail::fail("message ", number, " has the role '", message.role.substr(0, 40),
                     "', and only system, user and assistant are supported.");
      if (detail::tokenizing::valid_bytes(message.content) < message.content.size())
        detail::fail("message ", number, " is not valid UTF-8.");
      ++number;
    }
    if (format_.default_system && messages[0].role != "system")
      messages.insert(messages.begin(), {"system", *format_.default_system});
    if (format_.system == Format::System::refused &&
        std::ranges::count(messages, "system", &Message::role) > 0)
      detail::fail("the model's chat template takes no system message that tgraph can write.");
    Script script{start_, {}, {}};
    is(Format::Kind::mistral) ? write_instructions(messages, script) : write_turns(messages, asks, script);
    return script;
  }

  void write_turns(const Conversation& messages, bool asks, Script& script) const {
    const bool is_chatml = is(Format::Kind::chatml);
    const auto head = [&](const std::string& role) {
      script.text +=
          is_chatml ? "<|im_start|>" + role + "\n" : "<|start_header_id|>" + role + "<|end_header_id|>\n\n";
    };
    const auto question = std::ranges::find(messages.rbegin(), messages.rend(), "user", &Message::role);
    const Index last_question =
        question == messages.rend() ? std::ssize(messages) : messages.rend() - question - 1;
    for (Index i = 0; const Message& message : messages) {
      head(message.role);
      if (i == 0 && message.role == "system") script.text += format_.before_system;
      const std::size_t begin = script.text.size();
      if (message.role == "assistant" && format_.keeps_last_thoughts) {
        write_thoughtful(content_of(message), i > last_question, i + 1 == std::ssize(messages), script);
      } else {
        script.say(content_of(message));
      }
      script.text += end_;
      if (message.role == "assistant") script.answers.emplace_back(begin, script.text.size());
      if (is_chatml) script.text += '\n';
      ++i;
    }
    if (!asks && messages.back().role == "assistant") script.text += last_;
    if (!asks) return;
    head("assistant");
    script.text += format_.opening;
  }

  /// Only answers to the last question keep their thoughts, and the very last always has a place for them.
  static void write_thoughtful(std::string_view words, bool is_recent, bool is_last, Script& script) {
    constexpr std::string_view opens = "<think>", closes = "</think>";
    std::string_view thoughts;
    if (const std::size_t end = words.find(closes); end != std::string_view::npos) {
      const std::size_t begin = words.rfind(opens, end);
      thoughts = words.substr(0, end).substr(begin == std::string_view::npos ? 0 : begin + opens.size());
      thoughts = without(thoughts, "\n", true);
      words = without(words.substr(words.rfind(closes) + closes.size()), "\n", false);
    }
    if (!is_recent || (!is_last && thoughts.empty())) return script.say(words);
    script.text += "<think>\n";
    script.say(thoughts);
    script.text += "\n</think>\n\n";
    script.say(without(words, "\n", false));
  }

  void write_instructions(const Conversation& messages, Script& script) const {
    using enum Format::System;
    const std::size_t first = messages[0].role == "system" ? 1 : 0;

    if (first == 1 && format_.system == own_turn) {
      script.text += "[SYSTEM_PROMPT]";
      script.say(messages[0].content);
      script.text += "[/SYSTEM_PROMPT]";
    }
    for (std::size_t i = first; i < messages.size(); ++i) {
      const bool is_question = (i - first) % 2 == 0;
      if (messages[i].role != (is_question ? "user" : "assistant"))
        detail::fail("in Mistral's format the user and the assistant take turns, but message ", i + 1,
                     " is the ", messages[i].role, "'s.");
      const std::size_t begin = script.text.size();
      script.text += is_question ? format_.before_question : format_.before_answer;
      if (first == 1 && is_question &&
          (format_.system == first_question ? i == 1
                                            : format_.system == last_message && i + 1 == messages.size()))
        script.say(messages[0].content + "\n\n");
      script.say(content_of(messages[i]));
      script.text += is_question ? format_.after_question : end_;
      if (is_question) continue;
      script.answers.emplace_back(begin, script.text.size());
      script.text += format_.after_answer;
    }
  }

  Tokenizer tokenizer_;
  Format format_;
  std::string start_, end_, last_;  // of a conversation, of a turn, and after the last
  i64 end_id_ = 0;
  std::vector<i64> markers_;
};

}  // namespace tgraph
