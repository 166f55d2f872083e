// What the command line asks for, and the call that does it.
#pragma once

#include <optional>
#include <string>
#include <tgraph/core/dtype.hpp>
#include <vector>

namespace resnet {

struct Flags {
  std::string model, mesh;
  std::vector<std::string> images;
  tgraph::Index repeat = 1;
  std::optional<std::string> pixels, logits, labels, budget, plan, log;
};

void run(const Flags& flags);

}  // namespace resnet
