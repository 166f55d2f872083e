// Formats plans, progress and log lines.
#include "report.hpp"

#include <algorithm>
#include <cmath>
#include <common/files.hpp>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <tgraph/io/trace.hpp>
#include <tgraph/lm/folder.hpp>

namespace gpt {
namespace {

namespace fs = std::filesystem;
using common::check_written;

double seconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

/// Drops the lines of the steps after `done`, which a killed run took and this one takes again, and a last
/// line that was cut short.
void rewind_log(const fs::path& path, Index done) {
  if (!fs::is_regular_file(path)) return;
  std::ifstream log(path, std::ios::binary);
  std::uintmax_t kept = 0, read = 0;
  bool drops = false;
  for (std::string line; std::getline(log, line);) {
    read += line.size() + 1;
    const auto json = nlohmann::json::parse(line, nullptr, false);
    const auto step = json.find("step");
    const auto may_be_ours = [&](std::string_view start) {
      return line.starts_with(start) || start.starts_with(line);
    };
    drops = log.eof() ? may_be_ours("{\"grad_norm\"") || may_be_ours("{\"eval_loss\"")
                      : step != json.end() && step->is_number() && *step > done;
    if (!drops) kept = read;
  }
  if (drops) fs::resize_file(path, kept);
}

}  // namespace

void check_outputs(const Flags& flags) {
  common::Claims claims;
  for (const auto& [flag, file] : flags.data_files()) {
    if (file) claims.keep(flag, *file);
  }
  if (flags.machines) claims.keep("--machines", *flags.machines);
  for (const fs::path& file : lm::model_files(flags.model)) claims.keep("--model", file);
  if (flags.adapter) {
    for (const fs::path& file : lm::model_files(*flags.adapter)) claims.keep("--adapter", file);
  }
  if (flags.save) {
    claims.keep("--save", *flags.save);
    for (const fs::path& file : lm::model_files(*flags.save)) claims.keep("--save", file);
  }
  if (flags.plan) claims.overwrite("--plan", *flags.plan);
  if (flags.log) claims.overwrite("--log", *flags.log);
  if (flags.dot) claims.overwrite("--dot", *flags.dot);
  if (flags.memory) claims.overwrite("--memory", *flags.memory);
  if (flags.trace) claims.overwrite("--trace", *flags.trace);
}

void write_profile(const Flags& flags, const tgraph::Profile& profile) {
  if (flags.profile) std::cout << profile.summary;
  if (flags.trace) common::write_file(*flags.trace, tgraph::trace_json(profile));
}

std::string random_weights_notice(const Flags& flags) {
  if (flags.resume || lm::find_weights(flags.model)) return "";
  return text("weights: random, from seed ", flags.seed, " (", flags.model, " has no model.safetensors)\n");
}

void write_plan(const Flags& flags, const tgraph::Plan& plan) {
  if (flags.plan) common::write_plan(*flags.plan, plan);
}

TokenLog::TokenLog(const Flags& flags) : path_(flags.log) {
  if (!path_) return;
  file_.open(*path_);
  check_written(file_, *path_);
}

void TokenLog::add(i64 token, const std::map<std::string, Index>& more) {
  const auto before = std::exchange(last_, std::chrono::steady_clock::now());
  if (!path_) return;
  nlohmann::json line = more;
  line.update({{"token", token}, {"ms", 1000 * seconds(last_ - before)}});
  check_written(file_ << line << '\n', *path_);
}

Report::Report(const Flags& flags, const tgraph::Plan& plan, Index steps, Index done)
    : saves_(flags.save), log_path_(flags.log), steps_(steps), first_(done + 1), step_(done) {
  write_plan(flags, plan);
  if (log_path_) {
    if (flags.resume && done < steps) rewind_log(*log_path_, done);
    log_.open(*log_path_, flags.resume ? std::ios::app : std::ios::out);
    check_written(log_, *log_path_);
  }
  std::cout << flags.notices << random_weights_notice(flags) << plan.summary << std::flush;
  start_ = last_step_ = last_print_ = Clock::now();
}

void Report::step(std::span<const TokenBatch> batches, double loss, const std::optional<Update>& update) {
  const Clock::time_point now = Clock::now();
  const auto held_out = update && update->held_out ? std::optional(update->held_out()) : std::nullopt;
  try {
    write(batches, loss, update, now, held_out);
    common::flush_output();
  } catch (const tgraph::Error& error) {
    if (!saves_) throw;
    failure_ = error.what();
  }
}

void Report::write(std::span<const TokenBatch> batches, double loss, const std::optional<Update>& update,
                   Clock::time_point now, std::optional<double> held_out) {
  const bool has_labels = std::ranges::any_of(batches, &TokenBatch::counted);
  if (!has_labels) loss = std::numeric_limits<double>::quiet_NaN();
  ++step_;
  for (const TokenBatch& batch : batches) {
    const auto labels = static_cast<double>(batch.counted());
    tokens_ += static_cast<double>(batch.tokens.values().size());
    labels_ += labels;
    if (labels > 0) total_loss_ += loss * labels;
  }
  if (update && update->skipped) {
    std::cout << "step " << step_
              << " skipped: " << (has_labels ? "the gradient is not finite" : "it has no labels") << '\n';
  }
  if (log_path_) {
    nlohmann::json line = {{"step", step_}, {"loss", loss}, {"ms", 1000 * seconds(now - last_step_)}};
    if (update)
      line.update({{"grad_norm", update->grad_norm}, {"lr", update->lr}, {"skipped", update->skipped}});
    if (held_out) line["eval_loss"] = *held_out;
    check_written(log_ << line << '\n', *log_path_);
  }
  if (step_ == first_ || step_ == steps_ || seconds(now - last_print_) >= 2) {
    const double elapsed = seconds(now - start_);
    const double left =
        elapsed / static_cast<double>(step_ - first_ + 1) * static_cast<double>(steps_ - step_);
    std::cout << std::fixed << "step " << step_ << "/" << steps_ << "  loss " << std::setprecision(4) << loss
              << "  " << std::setprecision(0) << tokens_ / elapsed << " tokens/s  " << left << " s left\n"
              << std::flush;
    last_print_ = now;
  }
  if (held_out) print_held_out(*held_out);
  last_step_ = Clock::now();
}

void Report::print_held_out(double loss) {
  std::cout << std::fixed << "step " << step_ << "/" << steps_ << "  held-out loss " << std::setprecision(4)
            << loss << '\n'
            << std::flush;
  last_step_ = Clock::now();
}

void Report::print_mean() const {
  if (labels_ == 0) fail("there is no loss to report: every label is ", tg::ignored_label, ".");
  const double loss = total_loss_ / labels_;
  if (!std::isfinite(loss)) fail("the loss is not finite: the model's weights overflow.");
  std::cout << std::fixed << std::setprecision(4) << "mean loss " << loss << ", perplexity "
            << std::setprecision(2) << std::exp(loss) << ", over " << std::setprecision(0) << labels_
            << " labels\n";
}

}  // namespace gpt
