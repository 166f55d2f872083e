// The ids that go around a text's own, and the post-processors of tokenizer.json that say which.
#pragma once

#include <tgraph/text/entry.hpp>
#include <tgraph/text/vocabulary.hpp>
#include <vector>

namespace tgraph::detail::tokenizing {

struct Frame {
  std::vector<i64> before, after;

  [[nodiscard]] Index size() const { return std::ssize(before) + std::ssize(after); }
};

/// Of one text. The template for a pair is never used.
inline Frame read_template(const Entry& entry) {
  constexpr Index most_ids = 1024;
  Frame frame;
  int texts = 0;
  for (const Entry& item : entry["single"].items()) {
    const Entry piece = item[item["Sequence"] ? "Sequence" : "SpecialToken"];
    piece["type_id"].require({0});
    if (item["Sequence"]) {
      piece["id"].require({"A"});
      ++texts;
      continue;
    }
    const Entry ids = entry["special_tokens"][piece["id"].string()]["ids"];
    if (!ids) ids.refuse("is missing");
    for (const Entry& id : ids.items())
      (texts == 0 ? frame.before : frame.after).push_back(id.integer(0, largest_id));
    if (frame.size() > most_ids) entry["single"].refuse("adds more than ", most_ids, " tokens");
  }
  if (texts != 1) entry["single"].refuse("must have the text once");
  return frame;
}

inline Frame read_post_processor(const Entry& entry) {
  if (!entry) return {};
  const std::string type = entry["type"].string();
  if (type == "ByteLevel") return {};  // it only trims offsets
  if (type == "TemplateProcessing") return read_template(entry);
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    const auto id_of = [](const Entry& pair) {
      if (pair.items().size() != 2) pair.refuse("is not a token and its id");
      return pair.items()[1].integer(0, largest_id);
    };
    return {{id_of(entry["cls"])}, {id_of(entry["sep"])}};
  }
  if (type != "Sequence") {
    entry["type"].unsupported("ByteLevel, TemplateProcessing, BertProcessing, RobertaProcessing, Sequence");
  }
  Frame frame;
  for (const Entry& item : entry["processors"].items()) {
    const Frame part = read_post_processor(item);
    if (part.size() == 0) continue;
    if (frame.size() > 0) item.refuse("is the second that adds tokens, but only one is supported");
    frame = part;
  }
  return frame;
}

}  // namespace tgraph::detail::tokenizing
