// Gathers the special and added tokens, which four files may declare, as transformers 5 does.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>
#include <string>
#include <tgraph/text/added_tokens.hpp>
#include <tgraph/text/classes.hpp>
#include <tgraph/text/vocabulary.hpp>
#include <vector>

namespace tgraph::detail::tokenizing {

inline constexpr std::array<const char*, 7> token_roles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                           "pad_token", "cls_token", "mask_token"};

/// The token in a role, such as "eos_token", if there is one.
inline std::optional<AddedToken> token_in_role(const Settings& settings, const TokenizerClass& kind,
                                               const std::string& role) {
  Entry entry = settings[role];
  if (!entry.is_stated() && role == "pad_token" && kind.family == Family::as_written) {
    entry = settings.tokenizer["padding"]["pad_token"];
  }
  const auto usual = kind.special_tokens.find(role);
  if (!entry && (entry.is_stated() || usual == kind.special_tokens.end())) return std::nullopt;
  AddedToken token = entry ? read_token(entry) : AddedToken{.content = usual->second};
  token.special = true;
  if (kind.family == Family::mpnet && role == "mask_token" && !entry.json().is_object()) token.lstrip = true;
  return token;
}

/// The special tokens with no role, under the old key or the new.
inline std::vector<Entry> listed_special_tokens(const Settings& settings) {
  const Entry listed = settings.config["extra_special_tokens"];
  const Entry old = settings.config["additional_special_tokens"];
  const Entry first = old.is_stated() && listed.json().empty() ? old : listed;
  const Entry second = settings.special_tokens_map["extra_special_tokens"];
  std::vector<Entry> entries;
  bool stated = false;
  for (const Entry& list : {first, second}) {
    if (!list.is_stated() || list.json().is_object()) continue;
    stated = true;
    for (const Entry& item : list.items()) entries.push_back(item);
  }
  return stated ? entries : settings["additional_special_tokens"].items();
}

/// Those in roles of a model's own, such as "image_token".
inline std::vector<Entry> own_special_tokens(const Settings& settings) {
  std::vector<Entry> entries;
  for (const OptionalFile* file : {&settings.config, &settings.special_tokens_map}) {
    // New ones get their ids in the order of the file, which the parsed object has not kept.
    const auto append = [&](const std::vector<Entry>& members) {
      std::multimap<std::size_t, Entry> placed;
      for (const Entry& member : members) {
        if (placed.size() > 1024) member.refuse("is one of too many named tokens");
        placed.emplace((**file).text().find(text('"', member.name(), '"')), member);
      }
      for (const auto& [place, member] : placed) entries.push_back(member);
    };
    std::vector<Entry> members = file->root().members();
    std::erase_if(members, [](const Entry& member) {
      return !member.name().ends_with("_token") || std::ranges::count(token_roles, member.name()) > 0 ||
             !(member.json().is_string() || member.json().contains("content"));
    });
    append(members);
    for (const char* key : {"extra_special_tokens", "model_specific_special_tokens"}) {
      if ((*file)[key].json().is_object()) append((*file)[key].members());
    }
  }
  return entries;
}

/// The tokens that come with an id, by that id.
inline std::map<i64, AddedToken> numbered_tokens(const Settings& settings) {
  std::map<i64, AddedToken> tokens;
  for (const Entry& member : settings.config["added_tokens_decoder"].members()) {
    const std::string& name = member.name();
    i64 id = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), id);
    if (error != std::errc() || end != name.data() + name.size()) member.refuse("must go by id");
    tokens[id] = read_token(member);
  }
  if (settings.lists_added_tokens) return tokens;

  std::set<std::string> special;
  for (const char* role : token_roles) {
    if (settings[role]) special.insert(read_token(settings[role]).content);
  }
  // Under its old key in special_tokens_map.json, the list is read too late to count here.
  if (settings["extra_special_tokens"].json().is_array() || settings.config["additional_special_tokens"]) {
    for (const Entry& entry : listed_special_tokens(settings)) special.insert(read_token(entry).content);
  }
  for (const Entry& member : settings.added_tokens.root().members()) {
    if (member.name().empty()) (*settings.added_tokens).refuse("a token is empty");
    const bool is_special = special.contains(member.name());
    tokens[member.integer(0, largest_id)] = {
        .content = member.name(), .special = is_special, .normalized = !is_special};
  }
  for (const Entry& item : settings.tokenizer["added_tokens"].items()) {
    tokens[item["id"].integer(0, largest_id)] = read_token(item);
  }
  return tokens;
}

/// All of them, in the order in which they are added. Where one comes twice, the later says how it matches.
inline std::vector<AddedToken> declared_tokens(const Settings& settings, const TokenizerClass& kind) {
  std::vector<AddedToken> tokens, unnumbered;
  if (kind.family == Family::as_written) {
    for (const Entry& item : settings.tokenizer["added_tokens"].items()) tokens.push_back(read_token(item));
  }
  for (const char* role : token_roles) {
    if (const auto token = token_in_role(settings, kind, role)) unnumbered.push_back(*token);
  }
  for (const Entry& entry : own_special_tokens(settings)) unnumbered.push_back(read_token(entry));
  std::set<std::string> in_roles;
  for (AddedToken& token : unnumbered) {
    token.special = true;
    in_roles.insert(token.content);
  }
  for (const Entry& entry : listed_special_tokens(settings)) unnumbered.push_back(read_token(entry));

  for (auto& [id, token] : numbered_tokens(settings)) {
    token.special = token.special || in_roles.contains(token.content);
    tokens.push_back(token);
  }
  std::set<std::string> numbered;
  for (const AddedToken& token : tokens) numbered.insert(token.content);
  for (const AddedToken& token : unnumbered) {
    if (!numbered.contains(token.content)) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace tgraph::detail::tokenizing
