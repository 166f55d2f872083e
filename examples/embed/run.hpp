// What the command line asks for, and the call that does it.
#pragma once

#include <optional>
#include <string>
#include <tgraph/core/dtype.hpp>

namespace embed {

struct Flags {
  std::string model, text;
  tgraph::Index batch = 32;
  std::optional<std::string> budget, plan, weights;
  bool ids = false;
};

void run(const Flags& flags);

}  // namespace embed
