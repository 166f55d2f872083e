// A Profile for Perfetto (ui.perfetto.dev) and chrome://tracing. Needs nlohmann-json.
#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <tgraph/core/error.hpp>
#include <tgraph/run/profile.hpp>

namespace tgraph {

/// Each rank is a process, with a track for its kernels and one for each lane of its tile loops.
inline std::string trace_json(const Profile& profile) {
  using nlohmann::json;
  std::string out;
  const auto add = [&](const json& event) {
    out.append(out.empty() ? "" : ",\n").append(event.dump(-1, ' ', false, json::error_handler_t::replace));
  };
  std::set<std::pair<int, int>> tracks;
  for (const auto& [node, rank, lane, start, seconds] : profile.events) {
    const auto name = [&, pid = rank + 1, tid = lane + 1](const char* of, const std::string& label) {
      add({{"ph", "M"}, {"name", of}, {"pid", pid}, {"tid", tid}, {"args", {{"name", label}}}});
    };
    if (tracks.emplace(rank, lane).second) {
      name("process_name", detail::text("rank ", rank));
      name("thread_name", lane == 0 ? "kernels" : detail::text("tiles, lane ", lane));
    }
    const Profile::Kernel& kernel = profile.kernels.at(static_cast<std::size_t>(node));
    add({{"ph", "X"},
         {"name", kernel.op},
         {"pid", rank + 1},
         {"tid", lane + 1},
         {"ts", 1e6 * start},
         {"dur", 1e6 * seconds},
         {"args", {{"node", node}, {"result", kernel.result}, {"source", kernel.source}}}});
  }
  return "{\"traceEvents\": [\n" + out + "\n]}\n";
}

}  // namespace tgraph
