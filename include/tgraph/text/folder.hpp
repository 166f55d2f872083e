// Builds the pipeline that transformers' AutoTokenizer builds from a folder, or says what is in the way.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <tgraph/text/declared_tokens.hpp>
#include <tgraph/text/file_names.hpp>
#include <tgraph/text/pipeline.hpp>

namespace tgraph::detail::tokenizing {

inline void refuse_missing_vocabulary(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(folder, ignored)) {
    fail("cannot read ", folder.string(), ": there is no such folder.");
  }
  if (has_file(folder, "tokenizer.json")) return;
  for (const std::string_view name : foreign_files) {
    if (!has_file(folder, name)) continue;
    fail((folder / name).string(),
         " is of a kind of tokenizer that is not supported. A BPE or a WordPiece can be saved as "
         "tokenizer.json.");
  }
  if (!has_file(folder, "vocab.json") && !has_file(folder, "merges.txt") && !has_file(folder, "vocab.txt")) {
    fail(folder.string(),
         " has no tokenizer: neither tokenizer.json nor vocab.txt, nor vocab.json and merges.txt.");
  }
}

inline void refuse_other_settings(const Settings& settings) {
  // Each of these brings in code or a vocabulary from elsewhere.
  for (const char* key :
       {"fast_tokenizer_files", "gguf_file", "init_inputs", "vocab", "merges", "post_processor"}) {
    settings[key].require({Json::array()});
  }
  const Entry code = settings["auto_map"];
  (code.json().is_object() ? code["AutoTokenizer"] : code).require({});
  settings["fix_mistral_regex"].require({false});
  settings["do_basic_tokenize"].require({true});
  settings["never_split"].require({Json::array()});
}

/// The vocabulary, and the merges of a BPE, from the files that came before tokenizer.json.
inline Pipeline read_separate_files(const std::filesystem::path& folder, const TokenizerClass& kind) {
  const auto need = [&](const char* name) {
    if (has_file(folder, name)) return folder / name;
    const char* other = has_file(folder, "vocab.json")   ? "vocab.json"
                        : has_file(folder, "merges.txt") ? "merges.txt"
                                                         : "vocab.txt";
    fail(folder.string(), " has ", other, " but no ", name, ", which its ", kind.names.front(), " needs.");
  };
  if (kind.family == Family::as_written || kind.family == Family::llama) need("tokenizer.json");
  Pipeline pipeline;
  if (is_bpe(kind.family)) {
    const std::filesystem::path ids = need("vocab.json"), merges = need("merges.txt");
    const JsonFile file(ids);
    pipeline.set_vocabulary(read_ids(file, file.root()), ids);
    pipeline.model = Bpe(pipeline.vocabulary, read_merges_txt(merges), merges);
  } else {
    const std::filesystem::path pieces = need("vocab.txt");
    pipeline.set_vocabulary(read_vocab_txt(pieces), pieces);
  }
  return pipeline;
}

inline std::string needed_token(const Settings& settings, const TokenizerClass& kind, const char* role) {
  const std::optional<AddedToken> token = token_in_role(settings, kind, role);
  if (!token) settings[role].refuse("is null, but ", kind.names.front(), " needs one");
  return token->content;
}

/// Puts the class's own stages in the place of tokenizer.json's.
inline void impose_class(const Settings& settings, const TokenizerClass& kind, Pipeline& pipeline) {
  if (const Entry model = settings.tokenizer["model"];
      model && is_bpe(kind.family) != (model_type_of(model) == "BPE")) {
    model["type"].refuse("is \"", model_type_of(model), "\", which does not fit the folder's ",
                         kind.names.front());
  }
  if (kind.family == Family::llama) {
    using enum Metaspace::Prepend;
    const bool adds = settings["add_prefix_space"].flag(true);
    pipeline.normalizers = {};
    pipeline.pre_tokenizers = {.steps = {},
                               .metaspace = Metaspace{!adds                            ? never
                                                      : settings["legacy"].flag(false) ? always
                                                                                       : first}};
    std::get<Bpe>(pipeline.model).settings = {};
    pipeline.decoder = {.kind = DecoderSettings::Kind::byte_fallback, .strips_space = adds};
  } else if (is_bpe(kind.family)) {
    if (std::get<Bpe>(pipeline.model).falls_back())
      settings.tokenizer["model"]["byte_fallback"].refuse("is true, which does not fit the folder's ",
                                                          kind.names.front());
    const bool adds = settings["add_prefix_space"].flag(false), is_qwen = kind.family == Family::qwen;
    pipeline.normalizers = {};
    if (is_qwen) pipeline.normalizers.push_back(normal_form(false, true));
    pipeline.pre_tokenizers = is_qwen ? qwen_pre_tokenizers(adds) : byte_level_pre_tokenizers(adds, true);
    std::get<Bpe>(pipeline.model).settings = {};
    pipeline.decoder = {.kind = DecoderSettings::Kind::byte_level};
  } else {
    pipeline.normalizers = bert_normalizers(true, settings["tokenize_chinese_chars"],
                                            settings["strip_accents"], settings["do_lower_case"]);
    pipeline.pre_tokenizers = bert_pre_tokenizers();
    pipeline.set_word_pieces(needed_token(settings, kind, "unk_token"));
    pipeline.decoder = {.kind = DecoderSettings::Kind::word_pieces};
  }
}

/// As in Hugging Face, the id that a file states only sets the order: a token that the vocabulary lacks takes
/// the next id after it.
inline void add_tokens(std::vector<AddedToken> declared, bool split_special, Pipeline& pipeline) {
  std::map<i64, AddedToken> by_id;
  i64 next = pipeline.vocabulary.count();
  for (AddedToken& token : declared) {
    token.id = pipeline.id_of(token.content).value_or(next);
    next = std::max(next, token.id + 1);
    pipeline.added_ids.set(token.content, token.id);
    by_id[token.id] = token;
  }
  pipeline.tokens.resize(std::max(pipeline.tokens.size(), static_cast<std::size_t>(next)));
  std::vector<AddedToken> raw, normal;
  for (auto& [id, token] : by_id) {
    const bool is_new = pipeline.vocabulary.id_of(token.content) != id;
    if (token.is_normalized()) token.content = normalized(pipeline.normalizers, token.content);
    if (is_new || !pipeline.pre_tokenizers.byte_level) {
      pipeline.tokens[static_cast<std::size_t>(id)] =
          pipeline.pre_tokenizers.byte_level ? spelled(token.content) : token.content;
    }
    (token.is_normalized() ? normal : raw).push_back(token);
  }
  pipeline.raw_tokens = {std::move(raw), split_special};
  pipeline.normalized_tokens = {std::move(normal), split_special};
}

inline Frame frame_of(const Settings& settings, const TokenizerClass& kind, const Pipeline& pipeline) {
  const auto id_of = [&](const char* role) { return *pipeline.id_of(needed_token(settings, kind, role)); };
  if (kind.family == Family::roberta || kind.family == Family::bert || kind.family == Family::mpnet)
    return {{id_of("cls_token")}, {id_of("sep_token")}};
  if (!settings.tokenizer) {
    const auto ids_of = [&](const char* key, const char* role) {
      return settings[key].flag(false) && token_in_role(settings, kind, role) ? std::vector{id_of(role)}
                                                                              : std::vector<i64>();
    };
    return {ids_of("add_bos_token", "bos_token"), ids_of("add_eos_token", "eos_token")};
  }
  // Beside tokenizer.json, transformers passes over those two keys.
  for (const std::vector<i64>* ids : {&pipeline.frame.before, &pipeline.frame.after}) {
    for (const i64 id : *ids) {
      if (id >= std::ssize(pipeline.tokens))
        settings.tokenizer["post_processor"].refuse("adds the id ", id, ", which no token has");
    }
  }
  return pipeline.frame;
}

inline bool cuts_left(const Settings& settings) {
  if (const Entry side = settings["truncation_side"]) return side.choice({"right", "left"}) == 1;
  const Entry direction = settings.tokenizer["truncation"]["direction"];
  return direction && direction.choice({"Right", "Left"}) == 1;
}

inline Pipeline read_folder(const std::filesystem::path& folder) {
  refuse_missing_vocabulary(folder);
  const Settings settings(folder);
  // First, because a model that is not supported says more than the name of its class does.
  Pipeline pipeline;
  if (settings.tokenizer) pipeline = read_tokenizer_json(*settings.tokenizer, folder / "tokenizer.json");
  refuse_other_settings(settings);
  const TokenizerClass& kind = class_of(settings);
  if (!settings.tokenizer) pipeline = read_separate_files(folder, kind);
  if (kind.family != Family::as_written) impose_class(settings, kind, pipeline);
  add_tokens(declared_tokens(settings, kind), settings["split_special_tokens"].flag(false), pipeline);
  pipeline.frame = frame_of(settings, kind, pipeline);
  for (const char* role : token_roles) {
    if (const auto token = token_in_role(settings, kind, role)) pipeline.roles[role] = token->content;
  }
  pipeline.cut_left = cuts_left(settings);
  pipeline.decoder.tidy_text =
      settings["clean_up_tokenization_spaces"].flag(false) &&
      (pipeline.has_word_pieces() ||
       settings["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"].flag(false));
  return pipeline;
}

inline Pipeline bytes_pipeline() {
  Pipeline pipeline;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string token(1, static_cast<char>(byte));
    pipeline.vocabulary.set(token, byte);
    pipeline.tokens.push_back(spelled(token));
  }
  pipeline.pre_tokenizers.byte_level = true;
  pipeline.decoder.kind = DecoderSettings::Kind::byte_level;
  return pipeline;
}

}  // namespace tgraph::detail::tokenizing
