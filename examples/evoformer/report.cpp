// Formats times and writes files, so that the model's source file needs no JSON.
#include "report.hpp"

#include <common/files.hpp>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <tgraph/io/safetensors.hpp>

namespace evoformer {

Report::Report(const Flags& flags, const tgraph::Plan& plan)
    : flags_(flags), tensors_(std::make_unique<tgraph::SafetensorsWriter>()) {
  common::Claims claims;
  if (flags.plan) claims.overwrite("--plan", *flags.plan);
  if (flags.log) claims.overwrite("--log", *flags.log);
  if (flags.save) claims.overwrite("--save", *flags.save);

  if (flags.plan) common::write_plan(*flags.plan, plan);
  if (flags.log) {
    log_.open(*flags.log);
    common::check_written(log_, *flags.log);
  }
  std::cout << plan.summary;
  common::flush_output();
}

Report::~Report() = default;

void Report::step(double ms) {
  ++step_;
  if (flags_.log) {
    common::check_written(log_ << nlohmann::json{{"step", step_}, {"ms", ms}} << '\n', *flags_.log);
  }
  std::cout << "run " << step_ << "/" << flags_.repeat << "  " << std::fixed << std::setprecision(1) << ms
            << " ms\n";
  common::flush_output();
}

void Report::add(const std::string& name, std::span<const tgraph::Index> shape,
                 std::span<const float> values) {
  tensors_->add(name, {shape.begin(), shape.end()}, values);
}

void Report::save() const {
  tensors_->save(*flags_.save);
  std::cout << "saved to " << *flags_.save << '\n';
  common::flush_output();
}

}  // namespace evoformer
