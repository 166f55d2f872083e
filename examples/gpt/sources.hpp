// The data that the flags name.
#pragma once

#include <optional>

#include "data.hpp"
#include "flags.hpp"

namespace gpt {

struct Data {
  Batches batches;
  std::optional<Batches> held_out;
};

/// Also settles what only the data tells: the default --seq and --steps, and whether tokens are bytes.
Data load_data(Flags& flags, Config& config);

}  // namespace gpt
