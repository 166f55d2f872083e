// What --dot, --memory, --profile and --trace show of a program. Every rank calls both functions.
#pragma once

#include <common/files.hpp>
#include <tgraph/io/pictures.hpp>

#include "report.hpp"

namespace gpt {

void start_pictures(const Flags& flags, auto& program, bool speaks) {
  if (speaks && flags.dot) common::write_file(*flags.dot, tgraph::to_dot(program));
  if (speaks && flags.memory) common::write_file(*flags.memory, tgraph::memory_svg(program));
  if (flags.profile || flags.trace) program.start_profile();
  if (speaks && flags.trace)
    common::write_file(*flags.trace, "{\"traceEvents\": []}\n");  // a bad path fails before the run
}

/// For `write_profile`.
tgraph::Profile stop_pictures(const Flags& flags, auto& program) {
  return flags.profile || flags.trace ? program.stop_profile() : tgraph::Profile{};
}

}  // namespace gpt
