// A conversation, and its tokens.
#pragma once

#include <string>
#include <tgraph/core/dtype.hpp>
#include <vector>

namespace tgraph {

struct Message {
  std::string role;  ///< "system", "user" or "assistant"
  std::string content;
};

using Conversation = std::vector<Message>;

/// A sequence to learn from.
struct Example {
  std::vector<i64> tokens;
  std::vector<bool> counts;  ///< For each token, whether the loss counts its prediction.
};

}  // namespace tgraph
