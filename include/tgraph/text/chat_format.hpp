// How a model wants a conversation written out. A chat template is a Jinja program, which is not run here:
// its markers tell the format, and its other texts the few ways in which models vary that.
#pragma once

#include <ctime>
#include <iomanip>
#include <tgraph/text/file_names.hpp>
#include <tgraph/text/pattern.hpp>
#include <tgraph/text/settings.hpp>
#include <tgraph/text/utf8.hpp>
#include <variant>

namespace tgraph::detail::tokenizing {

struct ChatFormat {
  enum class Kind : std::uint8_t { chatml, llama3, mistral };
  /// Where a system message goes. Mistral's templates put it into a user's turn: the first, or the one that
  /// ends the conversation, so that it is lost if the assistant has the last word.
  enum class System : std::uint8_t { own_turn, first_question, last_message, refused };

  static constexpr std::array<std::string_view, 3> names = {"chatml", "llama3", "mistral"};

  /// As most of its templates have it.
  static ChatFormat usual(Kind kind) {
    ChatFormat format{.kind = kind, .is_own = false, .has_bos = kind != Kind::chatml};
    format.trims_answers = format.trims_others = kind == Kind::llama3;
    if (kind == Kind::mistral) format.system = System::first_question, format.before_answer = " ";
    return format;
  }

  /// A template for that.
  static std::string usual_template(Kind kind) {
    if (kind == Kind::mistral) {
      return "{% if messages[0].role == 'system' %}{% set system_message = messages[0].content %}"
             "{% set messages = messages[1:] %}{% endif %}{{ bos_token }}{% for message in messages %}"
             "{% if message.role == 'assistant' %}{{ ' ' + message.content + eos_token }}"
             "{% elif loop.first and system_message is defined %}"
             R"({{ '[INST] ' + system_message + '\n\n' + message.content + ' [/INST]' }})"
             "{% else %}{{ '[INST] ' + message.content + ' [/INST]' }}{% endif %}{% endfor %}";
    }
    const bool is_chatml = kind == Kind::chatml;
    const char* const start = is_chatml ? "<|im_start|>" : "<|start_header_id|>";
    const char* const gap = is_chatml ? R"(\n)" : R"(<|end_header_id|>\n\n)";
    return text(is_chatml ? "" : "{{ bos_token }}", "{% for message in messages %}{{ '", start,
                "' + message.role + '", gap, "' + message.content",
                is_chatml ? R"( + '<|im_end|>\n')" : " | trim + '<|eot_id|>'",
                " }}{% endfor %}{% if add_generation_prompt %}{{ '", start, "assistant", gap,
                "' }}{% endif %}");
  }

  Kind kind = Kind::chatml;
  bool is_own = true;  // the template's, and not one that was named in its place
  bool has_bos = false, ends_with_eos = false;
  bool trims_answers = false, trims_others = false;
  System system = System::own_turn;
  std::optional<std::string> default_system = {};
  std::string before_system = {};    // Llama 3.1's dates
  bool keeps_last_thoughts = false;  // Qwen3's <think>, which only the last answers have
  std::string opening = {};          // of the answer that a prompt asks for
  std::string before_question = "[INST] ", after_question = " [/INST]", before_answer = {}, after_answer = {};
};

class ChatTemplate {
 public:
  /// An empty one if the folder has none.
  explicit ChatTemplate(const std::filesystem::path& folder) {
    std::string source;
    if (has_file(folder, template_file)) {
      source = read_file(folder / template_file, most_table_bytes);
    } else if (const OptionalFile config(folder, "tokenizer_config.json");
               config["chat_template"].json().is_array()) {
      for (const Entry& named : config["chat_template"].items()) {
        if (named["name"].string() == "default") source = named["template"].string();
      }
    } else {
      source = config["chat_template"].string("");
    }
    if (source.starts_with("\xEF\xBB\xBF")) source.erase(0, 3);
    if (source.size() > 1U << 16U || valid_bytes(source) < source.size())
      fail(folder.string(), ": its chat template is not UTF-8, or has over 64 KiB.");
    std::erase(source, '\r');
    text_ =
        replaced(source, Pattern(R"((?s)\{#.*?#\}|raise_exception\()" + std::string(literal) + R"(\))"), "");
  }

  /// The format, or else what speaks against each.
  [[nodiscard]] std::variant<ChatFormat, std::string> recognize() const {
    if (text_.empty()) return "it has no chat template";
    using enum ChatFormat::Kind;
    ChatFormat format;
    if (has(R"(<\|im_start\|>)") && has(R"(<\|im_end\|>(?:['"]\s*\+\s*['"])?(?:\n|\\n))")) {
      format.keeps_last_thoughts = has(R"(last_query_index)") && has("</think>");
      if (has(R"(add_generation_prompt[^{]*\{[^}]*assistant(?:\n|\\n)<think>(?:\n|\\n)['"])"))
        format.opening = "<think>\n";
    } else if (has(R"(<\|start_header_id\|>)") && has(R"(<\|eot_id\|>)")) {
      format.kind = llama3;
    } else if (has(R"(\[INST\])") && has(R"(\[/INST\])")) {
      if (has(R"((?:bos_token\s*\+\s*['"]|<s>) ?\[INST|['"] ['"]\s*\+\s*eos_token| </s>)"))
        return "its chat template has Llama 2's start token or space in each turn";
      format = instructions();
    } else {
      return "its chat template has the markers of no known format";
    }
    if (format.kind != mistral &&
        !has(R"(<\|(?:im_start|start_header_id)\|>(?:system|['"]\s*[+~]|['"] ?-?\}\}|\{\{))"))
      format.system = ChatFormat::System::refused;  // which the template would write in some other way
    format.has_bos = has("bos_token") || has(R"(<s>|<\|begin_of_text\|>)");
    if (format.kind != mistral) format.trims_answers = format.trims_others = has(std::string(trimmed));
    // It may end a conversation, where nothing is learned from it.
    format.ends_with_eos =
        format.kind != mistral &&
        has(R"(add_generation_prompt.*?%\}(?s:.*)\{%-? el(?:se|if)[^%]*%\}\s*\{\{-? ?eos_token)");
    if (format.kind != mistral && !format.ends_with_eos && has("eos_token"))
      return "its chat template adds eos_token between turns";
    const std::string other = take_texts(format);
    if (other.empty()) return format;
    return "its chat template adds " + Json(other).dump().substr(0, 80) + ", which is no part of " +
           std::string(ChatFormat::names[static_cast<std::size_t>(format.kind)]);
  }

 private:
  static constexpr std::string_view literal = R"((?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"))";
  static constexpr std::string_view trimmed = R"(content['"]?\]?\s*(?:\|\s*trim|\.strip\(\)))";

  static std::string replaced(std::string_view whole, const Pattern& pattern, std::string_view by) {
    std::string result;
    std::size_t done = 0;
    pattern.for_each_match(whole, [&](std::size_t begin, std::size_t end) {
      result.append(whole.substr(done, begin - done)).append(by);
      done = end;
    });
    return result.append(whole.substr(done));
  }

  /// The first match, or nothing.
  static std::string found(std::string_view whole, const std::string& pattern) {
    std::string first;
    Pattern(pattern).for_each_match(whole, [&](std::size_t begin, std::size_t end) {
      if (first.empty()) first = whole.substr(begin, end - begin);
    });
    return first;
  }

  static std::string unquoted(std::string_view quoted) {
    std::string plain;
    for (std::size_t i = 1; i + 1 < quoted.size(); ++i) {
      const bool is_escape =
          quoted[i] == '\\' && std::string_view("nt\\'\"").find(quoted[i + 1]) != std::string_view::npos;
      const char letter = quoted[i += is_escape ? 1 : 0];
      plain += is_escape && letter == 'n' ? '\n' : is_escape && letter == 't' ? '\t' : letter;
    }
    return plain;
  }

  [[nodiscard]] bool has(const std::string& pattern) const { return Pattern(pattern).occurs_in(text_); }

  [[nodiscard]] ChatFormat instructions() const {
    using enum ChatFormat::System;
    ChatFormat format{.kind = ChatFormat::Kind::mistral};
    format.before_question = found(text_, R"( ?\[INST\] ?)");
    format.after_question = found(text_, R"( ?\[/INST\] ?)");
    format.before_answer = has(R"(['"] ['"]\s*\+\s*(?:message|content)[^{}]*(?:eos_token|</s>))") ? " " : "";
    format.after_answer = has(R"(eos_token\s*\+\s*['"] ['"]|</s> )") ? " " : "";
    format.trims_answers = has(std::string(trimmed) + R"(\s*\+\s*(?:eos_token|['"]</s>))");
    format.trims_others = has(std::string(trimmed) + R"(\s*\+\s*['"] ?\[/INST)");
    format.system = has(R"(\[SYSTEM_PROMPT\])")                                ? own_turn
                    : has(R"(loop\.last and system_message)")                  ? last_message
                    : has(R"((?:loop\.first|index0 == 0) and system_message)") ? first_question
                                                                               : refused;
    return format;
  }

  /// Of an `if` or a `for`, with those around it.
  struct Block {
    bool is_for_tools = false, asks_for_system = false;
  };

  /// Goes through the texts that the template may write, but for those that concern tools. Returns one that
  /// the format has no place for, if any.
  std::string take_texts(ChatFormat& format) const {
    const Pattern quoted{literal}, about_tools(R"((?<!not |[\w.])[\w.]*(?:tool|ipython))"),
        tag(R"(\{\{(?:)" + std::string(literal) + R"(|[^'"}]++|\}(?!\}))*+\}\}|\{%(?:)" +
                std::string(literal) + R"(|[^'"%]++|%(?!\}))*+%\})",
            PCRE2_DOTALL);
    std::vector<Block> blocks(1);  // that are open
    std::string other;
    std::size_t done = 0;
    const auto take = [&](const std::string& words, bool is_system) {
      if (!blocks.back().is_for_tools && other.empty() &&
          !take_text(words, is_system, blocks.back().asks_for_system, format))
        other = words;
    };
    tag.for_each_match(text_, [&](std::size_t begin, std::size_t end) {
      take(text_.substr(done, begin - done), false);
      const std::string_view code = std::string_view(text_).substr(begin, (done = end) - begin);
      const std::string keyword = found(code, R"(^\{%[-+]?\s*\K\w+)");
      const bool ends = keyword == "endif" || keyword == "endfor",
                 turns = keyword == "elif" || keyword == "else";
      const bool asked = blocks.back().asks_for_system;
      if ((ends || turns) && blocks.size() > 1) blocks.pop_back();
      if (turns || keyword == "if" || keyword == "for")
        return blocks.push_back({blocks.back().is_for_tools || about_tools.occurs_in(code),
                                 asked || code.find("system") != std::string_view::npos});
      const bool sets_system = !found(code, R"(set \w*system\w*\s*=\s*['"])").empty();
      quoted.for_each_match(code, [&](std::size_t first, std::size_t last) {
        take(unquoted(code.substr(first, last - first)), sets_system);
      });
    });
    take(text_.substr(done), false);
    return other;
  }

  bool take_text(std::string words, bool is_system, bool may_be_default, ChatFormat& format) const {
    static const Pattern known(
        R"(<\|(?:im_start|im_end|start_header_id|end_header_id|eot_id|begin_of_text)\|>|\[/?(?:INST|SYSTEM_PROMPT)\]|)"
        R"(</?(?:s|think)>|system|user|assistant|role|content|equalto|%d %b %Y|\d\d [A-Z][a-z]{2} \d{4}|\s)");
    const std::string stated =
        found(words, R"((?s)system(?:<\|end_header_id\|>\n)?\n\K[^\n].*?(?=<\|(?:im_end|eot_id)\|>))");
    if ((!stated.empty() && !may_be_default) || !found(words, R"(\s<\|(?:im_end|eot_id))").empty())
      return false;
    if (is_system || !stated.empty()) {
      format.default_system = is_system ? words : stated;
      words.erase(words.find(*format.default_system), format.default_system->size());
      if (format.default_system->empty() && !has("Today Date: ")) format.default_system.reset();
    }
    if (format.kind == ChatFormat::Kind::llama3 && words.starts_with("Cutting Knowledge Date: ")) {
      format.before_system = words;
    } else if (format.kind == ChatFormat::Kind::llama3 && words == "Today Date: ") {
      format.before_system += words + date() + "\n\n";
    } else if (words.find("<think>") != std::string::npos && !format.keeps_last_thoughts &&
               format.opening.empty()) {
      return false;
    } else {
      return replaced(words, known, "").empty();
    }
    return true;
  }

  [[nodiscard]] std::string date() const {
    if (!has("strftime_now")) return found(text_, R"(date_string = ['"]\K[^'"]+)");
    const std::time_t now = std::time(nullptr);
    std::tm today{};
    localtime_r(&now, &today);
    return text(std::put_time(&today, "%d %b %Y"));
  }

  std::string text_;
};

}  // namespace tgraph::detail::tokenizing
