// What a run tells: its plan and times on standard output, and the files of --plan, --log and --save.
#pragma once

#include <fstream>
#include <memory>
#include <span>
#include <tgraph/bind/plan.hpp>

#include "run.hpp"

namespace tgraph {
class SafetensorsWriter;
}  // namespace tgraph

namespace evoformer {

class Report {
 public:
  /// Prints the plan. `flags` must outlive the report.
  Report(const Flags& flags, const tgraph::Plan& plan);
  ~Report();

  /// Call it after each run.
  void step(double ms);

  /// Copies a tensor for `save`.
  void add(const std::string& name, std::span<const tgraph::Index> shape, std::span<const float> values);
  void save() const;

 private:
  const Flags& flags_;
  std::ofstream log_;
  tgraph::Index step_ = 0;
  std::unique_ptr<tgraph::SafetensorsWriter> tensors_;
};

}  // namespace evoformer
