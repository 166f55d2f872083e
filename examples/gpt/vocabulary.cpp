// Reads tokenizer files, and refuses settings under which Hugging Face would give other ids.
#include "vocabulary.hpp"

#include <common/json_file.hpp>
#include <sstream>

namespace gpt {
namespace {

namespace fs = std::filesystem;
using common::JsonFile;
using common::read_file;
using Json = JsonFile::Json;
using tgraph::i64;
using tgraph::Index;
using tgraph::detail::fail;
using tgraph::detail::text;

i64 read_id(const JsonFile& file, const std::string& token, const Json& id) {
  if (token.empty()) file.refuse("a token is empty");
  return file.integer(id, "the id of '" + token + "'", 0, Index{1} << 24);
}

template <class Map>
void read_ids(const JsonFile& file, const Json& object, Map& ids) {
  for (const auto& [token, id] : object.items()) ids[token] = read_id(file, token, id);
}

std::optional<std::pair<std::string, std::string>> split_merge(const std::string& line) {
  const auto space = line.find(' ');
  if (space == std::string::npos || space != line.rfind(' ')) return std::nullopt;
  return std::pair(line.substr(0, space), line.substr(space + 1));
}

Vocabulary read_separate_files(const fs::path& folder) {
  Vocabulary vocabulary;
  vocabulary.source = folder / "merges.txt";
  const JsonFile ids(folder / "vocab.json");
  read_ids(ids, ids.root(), vocabulary.ids);
  if (fs::exists(folder / "added_tokens.json")) {
    const JsonFile added(folder / "added_tokens.json");
    read_ids(added, added.root(), vocabulary.added);
  }

  const std::string content = read_file(vocabulary.source, common::most_table_bytes);
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF"))
    fail(vocabulary.source.string(), ": it is UTF-16; save it as UTF-8.");
  std::istringstream lines(content.substr(content.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  std::string line;
  for (Index number = 1; std::getline(lines, line); ++number) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.empty() || line.starts_with("#version")) continue;
    const auto merge = split_merge(line);
    if (!merge)
      fail(vocabulary.source.string(), ": line ", number, " is not two tokens and a space between.");
    vocabulary.merges.push_back(*merge);
  }
  return vocabulary;
}

void refuse_other_tokenizers(const JsonFile& file) {
  file.require("normalizer", {nullptr});
  if (file.find("pre_tokenizer/type") == nullptr) file.refuse("there is no ByteLevel pre_tokenizer");
  file.require("pre_tokenizer/type", {"ByteLevel"});
  file.require("pre_tokenizer/add_prefix_space", {false});
  file.require("pre_tokenizer/use_regex", {true});
  file.require("model/type", {"BPE"});
  file.require("model/dropout", {nullptr, 0});
  file.require("model/ignore_merges", {false});
  file.require("model/continuing_subword_prefix", {nullptr, ""});
  file.require("model/end_of_word_suffix", {nullptr, ""});
}

Vocabulary read_single_file(const fs::path& path) {
  const JsonFile file(path);
  refuse_other_tokenizers(file);
  const Json* ids = file.find("model/vocab");
  const Json* merges = file.find("model/merges");
  if (ids == nullptr || !ids->is_object() || merges == nullptr || !merges->is_array()) {
    file.refuse("the model needs a vocab object and a list of merges");
  }

  Vocabulary vocabulary;
  vocabulary.source = path;
  read_ids(file, *ids, vocabulary.ids);
  for (const Json& entry : *merges) {
    // Older files spell a merge "a b", newer ones ["a", "b"].
    std::optional<std::pair<std::string, std::string>> merge;
    if (entry.is_string()) {
      merge = split_merge(entry.get<std::string>());
    } else if (entry.is_array() && entry.size() == 2 && entry[0].is_string() && entry[1].is_string()) {
      merge.emplace(entry[0].get<std::string>(), entry[1].get<std::string>());
    }
    if (!merge) file.refuse("merge ", vocabulary.merges.size() + 1, " is not a pair of tokens");
    vocabulary.merges.push_back(*merge);
  }

  for (Index i = 0; file.find(text("added_tokens/", i)) != nullptr; ++i) {
    const auto key = [&](const char* field) { return text("added_tokens/", i, "/", field); };
    for (const char* option : {"lstrip", "rstrip", "single_word"}) file.require(key(option), {false});
    const Json* content = file.find(key("content"));
    const Json* id = file.find(key("id"));
    if (content == nullptr || !content->is_string() || id == nullptr) {
      file.refuse("added token ", i + 1, " needs a content and an id");
    }
    const auto token = content->get<std::string>();
    vocabulary.added[token] = read_id(file, token, *id);
  }
  return vocabulary;
}

}  // namespace

std::optional<Vocabulary> read_vocabulary(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) fail("cannot read ", folder.string(), ": there is no such folder.");
  // A dangling link counts, or a broken copy of a download cache would pass for a byte-level model.
  const auto has = [&](const char* name) { return fs::exists(fs::symlink_status(folder / name)); };

  Vocabulary vocabulary;
  if (has("vocab.json") && has("merges.txt")) {
    vocabulary = read_separate_files(folder);
  } else if (has("tokenizer.json")) {
    vocabulary = read_single_file(folder / "tokenizer.json");
  } else if (has("vocab.json")) {
    fail(folder.string(), " has vocab.json but no merges.txt.");
  } else if (has("merges.txt")) {
    fail(folder.string(), " has merges.txt but no vocab.json.");
  } else {
    return std::nullopt;
  }

  if (has("tokenizer_config.json")) {
    const JsonFile settings(folder / "tokenizer_config.json");
    for (const char* option :
         {"add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens"}) {
      settings.require(option, {false, nullptr});
    }
  }
  if (const auto end = vocabulary.ids.find("<|endoftext|>"); end != vocabulary.ids.end()) {
    vocabulary.added.insert(*end);
  }
  return vocabulary;
}

}  // namespace gpt
