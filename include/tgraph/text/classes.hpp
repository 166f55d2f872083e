// transformers' tokenizer classes. In version 5 a class takes only the vocabulary and the merges from
// tokenizer.json, and builds the other stages itself from tokenizer_config.json.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <tgraph/text/settings.hpp>
#include <vector>

namespace tgraph::detail::tokenizing {

enum class Family {
  as_written,  // all of tokenizer.json counts
  gpt2,
  roberta,
  qwen,
  llama,
  bert,
  mpnet
};

inline bool is_bpe(Family family) {
  return family != Family::as_written && family != Family::bert && family != Family::mpnet;
}

struct TokenizerClass {
  Family family;
  std::vector<std::string> names;        // each also with "Fast" at its end
  std::vector<std::string> model_types;  // of config.json, whose class this is if none is named
  std::map<std::string, std::string> special_tokens;
};

inline const std::vector<TokenizerClass>& tokenizer_classes() {
  static const std::vector<TokenizerClass> classes = {
      {Family::as_written, {"TokenizersBackend", "PreTrainedTokenizer"}, {"llama", "mistral"}, {}},
      {Family::llama,
       {"LlamaTokenizer"},
       {},
       {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}},
      {Family::qwen,
       {"Qwen2Tokenizer"},
       {"qwen2", "qwen3"},
       {{"eos_token", "<|endoftext|>"}, {"unk_token", "<|endoftext|>"}, {"pad_token", "<|endoftext|>"}}},
      {Family::gpt2,
       {"GPT2Tokenizer"},
       {"gpt2", "gpt_neo", "gptj", "opt", "phi", "starcoder2"},
       {{"bos_token", "<|endoftext|>"}, {"eos_token", "<|endoftext|>"}, {"unk_token", "<|endoftext|>"}}},
      {Family::roberta,
       {"RobertaTokenizer", "BartTokenizer"},
       {"roberta", "bart", "longformer"},
       {{"bos_token", "<s>"},
        {"eos_token", "</s>"},
        {"unk_token", "<unk>"},
        {"sep_token", "</s>"},
        {"pad_token", "<pad>"},
        {"cls_token", "<s>"},
        {"mask_token", "<mask>"}}},
      {Family::bert,
       {"BertTokenizer", "DistilBertTokenizer"},
       {"bert", "distilbert", "electra", "ernie", "nomic_bert"},
       {{"unk_token", "[UNK]"},
        {"sep_token", "[SEP]"},
        {"pad_token", "[PAD]"},
        {"cls_token", "[CLS]"},
        {"mask_token", "[MASK]"}}},
      {Family::mpnet,
       {"MPNetTokenizer"},
       {"mpnet"},
       {{"bos_token", "<s>"},
        {"eos_token", "</s>"},
        {"unk_token", "[UNK]"},
        {"sep_token", "</s>"},
        {"pad_token", "<pad>"},
        {"cls_token", "<s>"},
        {"mask_token", "<mask>"}}}};
  return classes;
}

/// The class that has `name` in its `list`, or null.
inline const TokenizerClass* find_class(std::vector<std::string> TokenizerClass::* list,
                                        const std::string& name) {
  for (const TokenizerClass& each : tokenizer_classes()) {
    if (std::ranges::find(each.*list, name) != (each.*list).end()) return &each;
  }
  return nullptr;
}

inline const TokenizerClass& named_class(const Entry& entry) {
  std::string name = entry.string();
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  if (const TokenizerClass* found = find_class(&TokenizerClass::names, name)) return *found;
  std::string known;
  for (const TokenizerClass& each : tokenizer_classes()) {
    for (const std::string& other : each.names) known += (known.empty() ? "" : ", ") + other;
  }
  entry.unsupported(known);
}

/// For some model types transformers passes over the named class and follows tokenizer.json. So for a type
/// that is not known here, the two must have the same kinds of stages.
inline void refuse_other_stages(const Settings& settings, Family family, const Entry& model_type) {
  const Entry normalizer = settings.tokenizer["normalizer"]["type"];
  const Entry pre_tokenizer = settings.tokenizer["pre_tokenizer"]["type"];
  if (family == Family::llama || family == Family::qwen ||
      normalizer.string("") != (is_bpe(family) ? "" : "BertNormalizer") ||
      pre_tokenizer.string("") != (is_bpe(family) ? "ByteLevel" : "BertPreTokenizer")) {
    model_type.refuse(
        "is ", model_type.json(),
        ", for which it is not known whether tokenizer_class or tokenizer.json counts, and they "
        "may differ. To follow tokenizer.json, set tokenizer_class to TokenizersBackend");
  }
}

/// The one that AutoTokenizer picks. Where nothing names one, the files tell.
inline const TokenizerClass& class_of(const Settings& settings) {
  const Entry model_type = settings.model["model_type"];
  const TokenizerClass* usual = find_class(&TokenizerClass::model_types, model_type.string(""));
  // Many folders of these types name a wrong class, so transformers does not look.
  if (model_type.json() == "qwen2" || model_type.json() == "mistral") return *usual;
  for (const Entry& name : {settings.config["tokenizer_class"], settings.model["tokenizer_class"]}) {
    if (!name) continue;
    const TokenizerClass& named = named_class(name);
    // Llama 3's stages under Llama 2's name.
    if (named.family == Family::llama && settings.tokenizer &&
        !settings.tokenizer["model"]["byte_fallback"].flag(false))
      return *find_class(&TokenizerClass::names, "TokenizersBackend");
    if (model_type && usual == nullptr && settings.tokenizer && named.family != Family::as_written) {
      refuse_other_stages(settings, named.family, model_type);
    }
    return named;
  }
  if (usual != nullptr) return *usual;
  if (model_type) {
    model_type.refuse("is ", model_type.json(),
                      ", whose tokenizer is not known. Name a tokenizer_class in tokenizer_config.json");
  }
  const char* name = settings.tokenizer ? "TokenizersBackend"
                     : has_file(settings.folder, "vocab.json") || has_file(settings.folder, "merges.txt")
                         ? "GPT2Tokenizer"
                         : "BertTokenizer";
  return *find_class(&TokenizerClass::names, name);
}

}  // namespace tgraph::detail::tokenizing
