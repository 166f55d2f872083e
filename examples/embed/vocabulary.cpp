// Reads a tokenizer's files, and refuses what WordPiece would not follow.
#include "vocabulary.hpp"

#include <common/json_file.hpp>

#include "text.hpp"

namespace embed {
namespace {

namespace fs = std::filesystem;
using common::JsonFile;
using tgraph::detail::fail;
using Json = JsonFile::Json;

bool read_switch(const JsonFile& file, const char* key, bool fallback) {
  file.require(key, {true, false, nullptr});
  const Json* value = file.find(key);
  return value == nullptr || value->is_null() ? fallback : value->get<bool>();
}

/// A token is written as its text, or as an object that also says how to match it.
std::string token_text(const JsonFile& file, const std::string& key) {
  file.require(key + "/single_word", {false});
  file.require(key + "/normalized", {false});
  const Json* text = file.find(file.find(key)->is_object() ? key + "/content" : key);
  if (text == nullptr || !text->is_string() || text->get<std::string>().empty())
    file.refuse(key, " is not a token");
  return text->get<std::string>();
}

void read_special_tokens(const JsonFile& file, WordPiece& rules) {
  for (const auto& [key, token] : {std::pair{"cls_token", &rules.first},
                                   {"sep_token", &rules.last},
                                   {"unk_token", &rules.unknown},
                                   {"pad_token", &rules.pad},
                                   {"mask_token", &rules.mask}}) {
    if (file.find(key) != nullptr) *token = token_text(file, key);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    file.require(key, {nullptr, Json::array(), Json::object()});
  }
}

void refuse_added_tokens(const JsonFile& file, const std::string& key, const WordPiece& rules) {
  const Json* added = file.find(key);
  if (added == nullptr || !added->is_structured()) return;
  const std::vector<std::string> special = rules.special_tokens();
  for (const auto& item : added->items()) {
    if (item.key().find_first_not_of("0123456789") != std::string::npos) file.refuse(key, " must go by id");
    const std::string token = token_text(file, key + "/" + item.key());
    if (std::ranges::find(special, token) == special.end()) {
      file.refuse(key, " has ", Json(token), ", but only BERT's five special tokens are supported");
    }
  }
}

void read_settings(const JsonFile& file, WordPiece& rules) {
  file.require("tokenizer_class", {"BertTokenizer", "BertTokenizerFast", nullptr});
  file.require("do_basic_tokenize", {true});
  file.require("never_split", {nullptr, Json::array()});
  file.require("split_special_tokens", {false});
  file.require("truncation_side", {"right"});
  file.require("padding_side", {"right"});
  rules.lower_case = read_switch(file, "do_lower_case", true);
  rules.strip_accents = read_switch(file, "strip_accents", rules.lower_case);
  rules.split_ideographs = read_switch(file, "tokenize_chinese_chars", true);
  read_special_tokens(file, rules);
  refuse_added_tokens(file, "added_tokens_decoder", rules);
}

// As in transformers, the normalizer's other settings give way to those of tokenizer_config.json.
void read_pieces(const JsonFile& file, WordPiece& rules) {
  file.require("model/type", {"WordPiece"});
  file.require("model/continuing_subword_prefix", {"##"});
  file.require("model/max_input_chars_per_word", {longest_word});
  file.require("normalizer/type", {"BertNormalizer"});
  file.require("normalizer/clean_text", {true});
  file.require("pre_tokenizer/type", {"BertPreTokenizer"});
  refuse_added_tokens(file, "added_tokens", rules);
  const Json* vocab = file.find("model/vocab");
  if (vocab == nullptr || !vocab->is_object()) file.refuse("model/vocab is missing or not an object");
  for (const auto& item : vocab->items()) {
    rules.ids[item.key()] = file.integer(item.value(), "the id of " + item.key(), 0, Index{1} << 31);
  }
}

}  // namespace

WordPiece read_tokenizer(const fs::path& folder, Index vocab_size) {
  WordPiece rules;
  if (const auto path = folder / "special_tokens_map.json"; fs::exists(path)) {
    read_special_tokens(JsonFile(path), rules);
  }
  if (const auto path = folder / "tokenizer_config.json"; fs::exists(path)) {
    read_settings(JsonFile(path), rules);
  }
  if (const auto path = folder / "added_tokens.json"; fs::exists(path)) {
    const JsonFile file(path);
    const std::vector<std::string> special = rules.special_tokens();
    for (const auto& item : file.root().items()) {
      if (std::ranges::find(special, item.key()) != special.end()) continue;
      file.refuse("it has ", Json(item.key()), ", but only BERT's five special tokens are supported");
    }
  }

  fs::path source = folder / "tokenizer.json";
  if (fs::exists(source)) {
    read_pieces(JsonFile(source), rules);
  } else if (source = folder / "vocab.txt"; fs::exists(source)) {
    i64 id = 0;
    for (const std::string& piece : read_lines(source)) rules.ids[piece] = id++;
  } else {
    fail(folder.string(), " has neither tokenizer.json nor vocab.txt.");
  }

  for (const std::string& token : rules.special_tokens()) {
    if (!rules.ids.contains(token)) fail(source.string(), ": the special token ", token, " is missing.");
  }
  const i64 top = std::ranges::max_element(rules.ids, {}, [](const auto& id) { return id.second; })->second;
  if (top >= vocab_size) {
    fail(source.string(), ": ids go up to ", top, ", but config.json's vocab_size is ", vocab_size, ".");
  }
  return rules;
}

}  // namespace embed
