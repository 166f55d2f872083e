// What a program stores in a checkpoint beside the state of its training.
#pragma once

#include <map>
#include <string>

namespace tgraph {

/// Such as its place in the data. UTF-8.
using Notes = std::map<std::string, std::string>;

}  // namespace tgraph
