// Cuts a text at added tokens, then into words by GPT-2's pattern, and merges each word's bytes.
#include "tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <functional>
#include <new>
#include <queue>
#include <ranges>
#include <tgraph/core/error.hpp>

#include "vocabulary.hpp"

namespace gpt {
namespace {

using tgraph::detail::fail;

constexpr i64 no_token = -1;
constexpr std::size_t most_unused_ids = 1U << 16U;

// White space is spelled out as Unicode defines it; PCRE2's \s would also take U+180E.
constexpr std::string_view word_pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+)"
                                          R"(| ?[^\t-\r\x{85}\p{Z}\p{L}\p{N}]+)"
                                          R"(|[\t-\r\x{85}\p{Z}]+(?![^\t-\r\x{85}\p{Z}]))"
                                          R"(|[\t-\r\x{85}\p{Z}]+)";

/// Every character starts a match of the pattern, so the words tile a text.
class WordSplitter {
 public:
  WordSplitter() {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(units(word_pattern), word_pattern.size(), PCRE2_UTF | PCRE2_ANCHORED, &error,
                              &offset, nullptr));
    if (!code_) fail("PCRE2 cannot compile the tokenizer's pattern: ", describe(error), ".");
    if (!match_) throw std::bad_alloc();
  }

  void check_utf8(std::string_view text) {
    const int status = match(text, 0);
    if (status <= PCRE2_ERROR_UTF8_ERR1 && status >= PCRE2_ERROR_UTF8_ERR21) {
      fail("the text is not valid UTF-8 at byte offset ", pcre2_get_startchar(match_.get()), " (",
           describe(status), ").");
    }
  }

  /// `text` is valid UTF-8 and not empty. To check it for each word would be quadratic.
  std::string_view first_word(std::string_view text) {
    const int status = match(text, PCRE2_NO_UTF_CHECK);
    if (status < 0) fail("cannot split the text into words: ", describe(status), ".");
    return text.substr(0, pcre2_get_ovector_pointer(match_.get())[1]);
  }

 private:
  static PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  static std::string describe(int error) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(error, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
  }

  int match(std::string_view text, std::uint32_t options) {
    return pcre2_match(code_.get(), units(text), text.size(), 0, options, match_.get(), nullptr);
  }

  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

/// How tokenizer files spell each byte, in UTF-8: a visible Latin-1 character stands for itself, and
/// the other bytes take the characters from U+0100 on.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  unsigned spare = 0x100;
  for (unsigned byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const unsigned code = visible ? byte : spare++;
    spellings[byte] = code < 0x80 ? std::string{static_cast<char>(code)}
                                  : std::string{static_cast<char>(0xC0U | (code >> 6U)),
                                                static_cast<char>(0x80U | (code & 0x3FU))};
  }
  return spellings;
}

/// The bytes of each id; empty for an id that no token has.
std::vector<std::string> token_bytes(const Vocabulary& vocabulary) {
  std::unordered_map<std::string, char> bytes;
  for (int byte = 0; const std::string& spelling : byte_spellings())
    bytes[spelling] = static_cast<char>(byte++);

  std::vector<std::string> tokens;
  const auto token_at = [&](i64 id) -> std::string& {
    const auto index = static_cast<std::size_t>(id);
    if (const std::size_t count = vocabulary.ids.size() + vocabulary.added.size();
        index > count + most_unused_ids) {
      fail(vocabulary.source.parent_path().string(), ": a token has the id ", id, ", but there are only ",
           count, " tokens, and at most ", most_unused_ids, " ids may be unused.");
    }
    if (index >= tokens.size()) tokens.resize(index + 1);
    return tokens[index];
  };
  for (const auto& [spelling, id] : vocabulary.ids) {
    std::string& token = token_at(id);
    if (!token.empty()) fail(vocabulary.source.parent_path().string(), ": two tokens have the id ", id, ".");
    for (std::size_t i = 0; i < spelling.size();) {
      const std::string character =
          spelling.substr(i, static_cast<unsigned char>(spelling[i]) < 0x80 ? 1 : 2);
      const auto byte = bytes.find(character);
      if (byte == bytes.end()) {
        token = spelling;  // plain text, as special tokens are
        break;
      }
      token += byte->second;
      i += character.size();
    }
  }
  for (const auto& [content, id] : vocabulary.added) token_at(id) = content;
  return tokens;
}

}  // namespace

class Tokenizer::Encoder {
 public:
  explicit Encoder(const Vocabulary& vocabulary) {
    const auto id_of = [&](const std::string& token) {
      const auto found = vocabulary.ids.find(token);
      return found == vocabulary.ids.end() ? no_token : found->second;
    };
    for (std::size_t byte = 0; const std::string& spelling : byte_spellings()) {
      byte_ids_[byte++] = id_of(spelling);
    }
    for (Index rank = 0; const auto& [left, right] : vocabulary.merges) {
      for (const std::string& token : {left, right, left + right}) {
        if (id_of(token) != no_token) continue;
        fail(vocabulary.source.string(), ": the merge '", left, " ", right, "' needs the token '", token,
             "', which is not in the vocabulary.");
      }
      merges_[{id_of(left), id_of(right)}] = {rank++, id_of(left + right)};
    }
    // In reverse order a token comes before its prefixes, so the first that matches is the longest.
    for (const auto& token : std::views::reverse(vocabulary.added)) {
      added_[static_cast<unsigned char>(token.first.front())].emplace_back(token);
    }
  }

  [[nodiscard]] std::vector<i64> encode(std::string_view text) const {
    WordSplitter splitter;
    splitter.check_utf8(text);
    std::vector<i64> ids;
    while (!text.empty()) {
      const auto [position, added] = find_added(text);
      for (std::string_view plain = text.substr(0, position); !plain.empty();) {
        const std::string_view word = splitter.first_word(plain);
        encode_word(word, ids);
        plain.remove_prefix(word.size());
      }
      if (added == nullptr) break;
      ids.push_back(added->second);
      text.remove_prefix(position + added->first.size());
    }
    return ids;
  }

 private:
  using Added = std::pair<std::string, i64>;
  using Pair = std::pair<i64, i64>;

  struct PairHash {
    std::size_t operator()(Pair pair) const { return std::hash<i64>()((pair.first << 32) | pair.second); }
  };
  struct Merge {
    Index rank;
    i64 result;
  };
  /// A link in the list of a word's tokens. One that was merged into its left neighbour has `no_token`.
  struct Symbol {
    i64 id;
    std::size_t previous;
    std::size_t next;
  };

  [[nodiscard]] std::pair<std::size_t, const Added*> find_added(std::string_view text) const {
    for (std::size_t i = 0; i < text.size(); ++i) {
      for (const Added& token : added_[static_cast<unsigned char>(text[i])]) {
        if (text.substr(i).starts_with(token.first)) return {i, &token};
      }
    }
    return {text.size(), nullptr};
  }

  // Always applies the leftmost of the best-ranked merges. A heap finds it in log n; entries that an
  // earlier merge has outdated are skipped when they come up.
  void encode_word(std::string_view word, std::vector<i64>& ids) const {
    const std::size_t end = word.size();
    std::vector<Symbol> symbols(end);
    for (std::size_t i = 0; i < end; ++i) {
      const auto byte = static_cast<unsigned char>(word[i]);
      if (byte_ids_[byte] == no_token) fail("the tokenizer has no token for the byte ", int{byte}, ".");
      symbols[i] = {byte_ids_[byte], i == 0 ? end : i - 1, i + 1};
    }

    const auto merge_at = [&](std::size_t i) -> const Merge* {
      if (i == end || symbols[i].id == no_token || symbols[i].next == end) return nullptr;
      const auto found = merges_.find({symbols[i].id, symbols[symbols[i].next].id});
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::pair<Index, std::size_t>;  // rank, position
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto offer = [&](std::size_t i) {
      if (const Merge* merge = merge_at(i)) candidates.emplace(merge->rank, i);
    };

    for (std::size_t i = 0; i < end; ++i) offer(i);
    while (!candidates.empty()) {
      const auto [rank, i] = candidates.top();
      candidates.pop();
      const Merge* merge = merge_at(i);
      if (merge == nullptr || merge->rank != rank) continue;
      Symbol& right = symbols[symbols[i].next];
      symbols[i].id = merge->result;
      symbols[i].next = right.next;
      if (right.next != end) symbols[right.next].previous = i;
      right.id = no_token;
      offer(symbols[i].previous);
      offer(i);
    }
    for (std::size_t i = 0; i != end; i = symbols[i].next) ids.push_back(symbols[i].id);
  }

  std::array<i64, 256> byte_ids_{};
  std::unordered_map<Pair, Merge, PairHash> merges_;
  std::array<std::vector<Added>, 256> added_;  // by first byte
};

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  if (const auto vocabulary = read_vocabulary(folder)) {
    tokens_ = token_bytes(*vocabulary);
    encoder_ = std::make_shared<const Encoder>(*vocabulary);
  } else {
    for (int byte = 0; byte < 256; ++byte) tokens_.emplace_back(1, static_cast<char>(byte));
  }
}

std::vector<i64> Tokenizer::encode(std::string_view text) const {
  if (encoder_) return encoder_->encode(text);
  std::vector<i64> ids;
  ids.reserve(text.size());
  for (const char byte : text) ids.push_back(static_cast<unsigned char>(byte));
  return ids;
}

std::string Tokenizer::decode(i64 id) const {
  if (id < 0 || id >= size()) {
    fail("token id ", id, " is out of range: the tokenizer has ids 0 to ", size() - 1, ".");
  }
  return tokens_[static_cast<std::size_t>(id)];
}

}  // namespace gpt
