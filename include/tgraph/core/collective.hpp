// One collective of a program, as plans and compiled graphs list it.
#pragma once

#include <string_view>
#include <tgraph/core/dtype.hpp>

namespace tgraph {

struct Collective {
  /// `all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `send_receive` or `halo_exchange`.
  std::string_view kind = "";
  /// One of the axes that it runs along; empty between meshes.
  std::string_view axis = "";
  /// What it moves, in words.
  std::string_view of = "";
  /// The larger of the fullest rank's operand and result, times the passes of the loops around it.
  Index bytes = 0;
  int node = -1;
  bool backward = false;
  bool in_repeat = false;
};

}  // namespace tgraph
