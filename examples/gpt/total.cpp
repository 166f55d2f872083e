// The process's share is worked out from sizes and never measured, so that a run gets the same plan again.
#include "total.hpp"

#include <iomanip>
#include <tgraph/io/machines.hpp>
#include <tgraph/lm/config.hpp>
#include <tgraph/lm/folder.hpp>

#include "machine.hpp"

namespace gpt {
namespace {

constexpr Index mebibyte = Index{1} << 20;

/// Rounded up, so that a budget copied from it is enough.
std::string in_mebibytes(Index bytes) { return text((bytes + mebibyte - 1) / mebibyte, " MiB"); }

Index size_of_files(const std::filesystem::path& folder, std::initializer_list<const char*> names) {
  Index bytes = 0;
  for (const char* name : names) {
    std::error_code missing;
    const auto size = std::filesystem::file_size(folder / name, missing);
    bytes += missing ? 0 : static_cast<Index>(size);
  }
  return bytes;
}

/// Code, libraries, ids that are not in a file, and the buffers of MPI.
Index program_bytes(const Flags& flags) { return (flags.processes > 1 ? 48 : 24) * mebibyte; }

/// A rank's graph and tables, the blocks of a file that it saves, the batches of a step and of the trial
/// before a save, and an adapter that is merged.
Index rank_bytes(const Flags& flags, const Batches& batches) {
  constexpr Index for_token = 3 * sizeof(i64);
  const Index held = flags.accumulate + 1 + (flags.save ? std::ssize(batches.trial()) : 0);
  const Index parcels = flags.save && (flags.processes > 1 || !flags.mesh.empty()) ? 8 * mebibyte : 0;
  return 12 * mebibyte + parcels + held * batches.rows() * batches.length() * for_token +
         2 * size_of_files(flags.adapter.value_or(flags.model), {lm::files::adapter_weights});
}

/// A dry run for more ranks than a node has is one for mpirun's processes.
Index ranks_in_process(const Flags& flags) {
  const Index ranks = tg::MeshShape(flags.mesh).ranks();
  const Index node = flags.dry_run && flags.machines ? tg::read_machines(*flags.machines).ranks_per_node : 0;
  return node > 0 && ranks > node ? 1 : ranks;
}

}  // namespace

TotalBudget::TotalBudget(const Flags& flags, const Config& config, const Data& data,
                         tg::Communicator* processes, Planning plan, Planning plan_loss)
    : flags_(flags),
      config_(config),
      data_(data),
      plan_(std::move(plan)),
      plan_loss_(std::move(plan_loss)),
      threads_(processes != nullptr ? 1 : ranks_in_process(flags)),
      reserve_(program_bytes(flags) + threads_ * rank_bytes(flags, data.batches)),
      tokenizing_(program_bytes(flags) + 12 * mebibyte +
                  (flags.batches && !data.held_out
                       ? 0
                       : 16 * size_of_files(config.folder, {"tokenizer.json", "vocab.json", "merges.txt"}))) {
  // A dry run on a mesh may be meant for other machines.
  const bool has_default = flags.device == "cpu" && (!flags.dry_run || flags.mesh.empty());
  if (flags.total_budget ? flags.total_budget->find('%') == std::string::npos : !has_default) {
    total_ = flags.total_budget ? tg::Budget(*flags.total_budget).limit(0) : 0;
    return;
  }
  total_ = memory_of_process(processes);
  if (flags.total_budget) total_ = tg::Budget(*flags.total_budget).limit(total_);
}

Index TotalBudget::whole(Index of_rank) const {
  return std::max(tokenizing_, reserve_ + threads_ * (of_rank + held_out_));
}

tg::Options TotalBudget::without_ranks(tg::Options options, tg::Budget total) const {
  if (flags_.mesh.empty() && flags_.processes > 1)
    options.mesh = tg::MeshShape(text("dp=", flags_.processes));
  options.total_budget = total;
  return options;
}

/// Nothing if the total is too small.
std::optional<tg::Plan> TotalBudget::attempt(tg::Options& options) const {
  const Index room = (total_ - reserve_) / threads_ - held_out_;
  if (room <= 0 || total_ < tokenizing_) return {};
  options.total_budget = tg::Budget::bytes(room);
  try {
    return plan_(without_ranks(options, options.total_budget));
  } catch (const tg::OverBudget& refusal) {
    if (refusal.limit != room) throw;  // it is that of --budget
  }
  return {};
}

void TotalBudget::choose_mesh(tg::Options& options) const {
  tg::Options own = options;
  if (total_ > 0) own.total_budget = tg::Budget::bytes(std::max<Index>((total_ - reserve_) / threads_, 1));
  try {
    options.mesh = plan_(own).mesh;
  } catch (const tg::OverBudget& refusal) {
    if (refusal.limit != own.total_budget.limit(0)) throw;  // it is that of --budget
    fail("no plan for --mesh ", flags_.mesh, " fits in ", in_mebibytes(total_),
         " a process. The least that would do is ", in_mebibytes(whole(refusal.least)), " (",
         whole(refusal.least), " bytes).");
  }
}

tg::Budget TotalBudget::fit(tg::Options& options) {
  if (options.mesh.is_auto()) choose_mesh(options);
  tg::Options own = without_ranks(options, {});
  tg::Budget held_out;
  if (data_.held_out) {
    if (flags_.budget)
      held_out = tg::Budget::bytes(options.budget.limit(plan_(own).unchunked_activation_bytes));
    own.sizes = config_.options(data_.held_out->rows(), data_.held_out->length()).sizes;
    own.budget = held_out;
    held_out_ = plan_loss_(own).activation_bytes;
  }
  if (total_ == 0 && !flags_.total_budget) return held_out;
  std::optional<tg::Plan> plan = attempt(options);
  if (data_.held_out && (!plan || plan->extra_work > 0)) {
    // The steps gain more from the memory.
    own.budget = tg::Budget::least();
    held_out_ = std::min(held_out_, 2 * plan_loss_(own).activation_bytes);
    held_out = tg::Budget::bytes(held_out_);
    plan = attempt(options);
  }
  if (!plan && (flags_.total_budget || !flags_.dry_run)) refuse(options);
  if (!plan) options.total_budget = {};
  return held_out;
}

TotalBudget::Rows TotalBudget::parts_of(const tg::Plan& plan) const {
  return {{"weights", threads_ * plan.weight_bytes},
          {"gradients", threads_ * plan.gradient_bytes},
          {"optimizer", threads_ * plan.optimizer_bytes},
          {"activations", threads_ * (plan.activation_bytes + held_out_)},
          {"program and data", whole(plan.total_bytes) - threads_ * (plan.total_bytes + held_out_)}};
}

TotalBudget::Rows TotalBudget::roundings_of(const tg::Plan& smallest, tg::Options options) const {
  Rows rows;
  for (const tg::Rounding& way : smallest.roundings) {
    rows.emplace_back(
        text(way.dtype != options.dtype ? " --dtype bf16" : "", way.adamw8 ? " --optimizer adamw8" : "",
             way.weights == tg::DType::f32    ? ""
             : way.weights == tg::DType::int8 ? " --weights int8"
                                              : " --weights int4"),
        whole(way.least_bytes));
  }
  if (flags_.command != "train" || flags_.lora > 0 || !flags_.freeze.empty() || flags_.resume) return rows;
  options.lora = {.rank = 8, .targets = {config_.is_gpt2() ? "h.attn.c_attn" : "layers"}};
  options.weights = tg::DType::int4;
  try {
    rows.emplace_back(" --lora 8 --weights int4",
                      whole(plan_(without_ranks(options, tg::Budget::least())).total_bytes));
  } catch (const tg::Error&) {
    return rows;  // as on a GPU
  }
  return rows;
}

void TotalBudget::refuse(const tg::Options& options) const {
  const tg::Plan smallest = plan_(without_ranks(options, tg::Budget::least()));
  std::string message = flags_.total_budget
                            ? text("--total-budget ", *flags_.total_budget, " is too small")
                            : text("this machine has ", in_mebibytes(total_),
                                   " for the run, which is too little (--total-budget names another limit)");
  message += text(". The least that would do is ", in_mebibytes(whole(smallest.total_bytes)), " (",
                  whole(smallest.total_bytes), " bytes)");
  for (const char* gap = ": "; const auto& [name, bytes] : parts_of(smallest))
    message += text(std::exchange(gap, ", "), name, " ", in_mebibytes(bytes));
  for (const auto& [way, bytes] : roundings_of(smallest, options))
    message += text(". With", way, ": ", in_mebibytes(bytes));
  fail(message,
       flags_.accumulate > 1 ? ". --accumulate keeps all gradients, and a larger --batch need not." : ".");
}

std::string TotalBudget::table(const tg::Options& options, const tg::Plan& plan) const {
  const tg::Plan smallest = plan_(without_ranks(options, tg::Budget::least()));
  const auto line = [](const std::string& name, const std::string& now, const std::string& least) {
    return text(std::left, std::setw(40), name, std::right, std::setw(14), now, std::setw(14), least, "\n");
  };
  std::string out =
      line(threads_ > 1 ? text("memory of a process with ", threads_, " ranks") : "memory of a process",
           "this plan", "the least");
  const Rows now = parts_of(plan), least = parts_of(smallest);
  for (std::size_t i = 0; i < now.size(); ++i)
    out += line("  " + now[i].first, in_mebibytes(now[i].second), in_mebibytes(least[i].second));
  out += line("  total", in_mebibytes(whole(plan.total_bytes)), in_mebibytes(whole(smallest.total_bytes)));
  for (const auto& [way, bytes] : roundings_of(smallest, options))
    out += line("  with" + way, "", in_mebibytes(bytes));
  if (total_ > 0)
    out += line(flags_.total_budget ? "  --total-budget" : "  this machine has", in_mebibytes(total_), "");
  return out;
}

}  // namespace gpt
