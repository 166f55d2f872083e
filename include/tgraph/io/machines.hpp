// A description of machines as a JSON file. Needs nlohmann-json (the CMake target tgraph::io).
#pragma once

#include <tgraph/io/json_file.hpp>
#include <tgraph/plan/machines.hpp>

namespace tgraph {

/// The keys are the names of the members. One that the file lacks keeps its default.
inline Machines read_machines(const std::filesystem::path& path) {
  constexpr double most = 1e29;
  const JsonFile file(path);
  file.refuse_other_keys(
      "", {"ranks_per_node", "threads", "flops", "memory_bandwidth", "within_node", "between_nodes"});
  const auto read_count = [&](const char* key, int& count, Index least) {
    if (const auto* value = file.stated(key))
      count = static_cast<int>(file.integer(*value, key, least, Index{1} << 20));
  };
  const auto read_rate = [&](const std::string& key, double& rate) {
    rate = file.number(key, rate, most);
    if (rate < 1) file.refuse(key, " is ", rate, ", but must be at least 1 a second");
  };
  const auto read_link = [&](const std::string& key, Machines::Link& link) {
    file.refuse_other_keys(key, {"bandwidth", "latency"});
    read_rate(key + "/bandwidth", link.bandwidth);
    link.latency = file.number(key + "/latency", link.latency, most);
  };
  Machines machines;
  read_count("ranks_per_node", machines.ranks_per_node, 0);
  read_count("threads", machines.threads, 1);
  read_rate("flops", machines.flops);
  read_rate("memory_bandwidth", machines.memory_bandwidth);
  read_link("within_node", machines.within_node);
  read_link("between_nodes", machines.between_nodes);
  return machines;
}

inline std::string machines_json(const Machines& machines) {
  const auto of_link = [](const Machines::Link& link) {
    return nlohmann::json{{"bandwidth", link.bandwidth}, {"latency", link.latency}};
  };
  return nlohmann::json{{"ranks_per_node", machines.ranks_per_node},
                        {"threads", machines.threads},
                        {"flops", machines.flops},
                        {"memory_bandwidth", machines.memory_bandwidth},
                        {"within_node", of_link(machines.within_node)},
                        {"between_nodes", of_link(machines.between_nodes)}}
             .dump(2) +
         '\n';
}

}  // namespace tgraph
