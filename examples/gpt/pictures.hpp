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

void finish_pictures(const Flags& flags, auto& program, bool speaks) {
  if (!flags.profile && !flags.trace) return;
  const tgraph::Profile profile = program.stop_profile();
  if (speaks) write_profile(flags, profile);
}

}  // namespace gpt
