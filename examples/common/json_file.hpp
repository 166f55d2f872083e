// A JSON file from a model folder, whose errors name the file and the key.
#pragma once

#include <tgraph/io/json_file.hpp>

#include "files.hpp"

namespace common {

using tgraph::detail::JsonFile;

}  // namespace common
