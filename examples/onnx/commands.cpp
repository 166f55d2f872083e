// Binds the model for the sizes of its inputs, and runs, trains or explains it.
#include <chrono>
#include <common/files.hpp>
#include <common/optimizers.hpp>
#include <iostream>
#include <tgraph/io/machines.hpp>
#include <tgraph/io/onnx.hpp>

#include "flags.hpp"
#include "tensors.hpp"

namespace onnx_example {
namespace {

class Log {
 public:
  explicit Log(std::optional<std::string> path) : path_(std::move(path)) {
    if (!path_) return;
    file_.open(*path_);
    common::check_written(file_, *path_);
  }

  void start() { start_ = std::chrono::steady_clock::now(); }

  void add(Index step, nlohmann::json line = nlohmann::json::object()) {
    line.update(
        {{"step", step},
         {"ms",
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count()}});
    if (path_) common::check_written(file_ << line << '\n', *path_);
  }

 private:
  std::optional<std::string> path_;
  std::ofstream file_;
  std::chrono::steady_clock::time_point start_;
};

class Command {
 public:
  Command(const Flags& flags, tg::Communicator* processes)
      : flags_(flags), processes_(processes), model_(flags.model) {
    check_outputs();
    if (flags.budget) options_.budget = tg::Budget(*flags.budget);
    if (flags.total_budget) options_.total_budget = tg::Budget(*flags.total_budget);
    options_.mesh = tg::MeshShape(
        flags.mesh == "auto" ? text("auto=", processes == nullptr ? 1 : processes->size()) : flags.mesh);
    if (flags.machines) options_.machines = tg::read_machines(*flags.machines);
    options_.dtype = flags.dtype == "f32" ? DType::f32 : flags.dtype == "f16" ? DType::f16 : DType::bf16;
    if (flags.weights) options_.weights = flags.weights == "int8" ? DType::int8 : DType::int4;
    options_.zero = flags.zero;
    options_.clip = flags.clip;
    options_.frozen = flags.freeze;
    options_.trainable = flags.trainable;
    options_.one_pass = flags.one_pass;
    if (flags.output) asked_.outputs = {*flags.output};
  }

  void run() {
    refuse_unsupported();
    const std::vector<Loaded> inputs = read_inputs(flags_.inputs, std::nullopt);
    const tg::AnyModel model = model_.model(asked_);
    if (options_.mesh.is_auto()) options_.mesh = model.plan(options_).mesh;
    on_ranks([&](const tg::Options& options, bool speaks) {
      tg::AnyProgram program = model.bind(model.weights(options), options);
      if (speaks && flags_.plan) common::write_plan(*flags_.plan, program.plan());
      Log log(speaks ? flags_.log : std::nullopt);
      std::span<const tg::AnyView> results;
      for (Index step = 1; step <= flags_.repeat; ++step) {
        log.start();
        results = program(views_of(inputs));
        log.add(step);
      }
      if (speaks) save(flags_.outputs.value_or(""), model_.outputs(), results);
    });
  }

  void train() {
    refuse_unsupported();
    const tg::SafetensorsFile file(flags_.batches.value_or(""));
    const std::vector<Index> shape = file.shape("labels");
    if (shape.empty() || shape[0] == 0)
      fail("labels has the shape ", common::shape_text(shape), ", but needs the steps in front.");
    const Index stored = shape[0], steps = flags_.steps.value_or(stored);
    read_inputs(flags_.batches, stored);
    const bool classifies = flags_.loss == "cross-entropy";
    const DType labels = classifies ? DType::i64 : file.dtype("labels") == "F64" ? DType::f64 : DType::f32;
    const tg::AnyLoss loss = model_.loss(classifies ? tg::OnnxLoss::cross_entropy : tg::OnnxLoss::mse,
                                         common::optimizer_for(flags_), asked_);
    if (options_.mesh.is_auto()) options_.mesh = loss.plan(options_).mesh;
    on_ranks([&](const tg::Options& options, bool speaks) {
      tg::AnyTrainer trainer = loss.bind(loss.weights(options), options);
      if (speaks && flags_.plan) common::write_plan(*flags_.plan, trainer.plan());
      if (speaks) std::cout << trainer.plan().summary;
      Log log(speaks ? flags_.log : std::nullopt);
      for (Index step = 1; step <= steps; ++step) {
        std::vector<Loaded> batch;
        for (const tg::OnnxInput& input : model_.inputs()) {
          if (!input.is_fixed) batch.push_back(load(file, input.name, input.dtype, (step - 1) % stored));
        }
        batch.push_back(load(file, "labels", labels, (step - 1) % stored));
        const double factor = common::rate_factor(flags_, step, steps);
        trainer.scale_rates(factor);
        log.start();
        const tg::StepResult result = trainer.step(views_of(batch));
        log.add(step, {{"loss", result.loss},
                       {"grad_norm", result.grad_norm},
                       {"lr", factor * flags_.lr},
                       {"skipped", result.skipped}});
        if (speaks)
          std::cout << "step " << step << "/" << steps << "  loss " << result.loss
                    << (result.skipped ? "  skipped\n" : "\n") << std::flush;
      }
      if (flags_.save) model_.save(*flags_.save, trainer);
    });
  }

  void explain() {
    if (processes_ != nullptr && processes_->rank() != 0) return;
    std::string open;
    const tg::MeshShape given(joined(flags_.sizes, ","));
    for (const auto& [name, size] : given.axes()) options_.sizes.add(tg::size(tg::DynDim(name), size));
    for (const tg::OnnxInput& input : model_.inputs()) {
      std::vector<std::string> sizes;
      for (std::size_t p = 0; p < input.sizes.size(); ++p) {
        sizes.push_back(input.sizes[p] < 0 ? input.symbols[p] : text(input.sizes[p]));
        if (input.sizes[p] < 0 && options_.sizes.find(input.symbols[p]) == 0)
          open = "--inputs, or --sizes with " + input.symbols[p];
      }
      if (input.is_fixed) open = "--inputs";
      const char* const type = with_type(input.dtype, []<class T>(T /*type*/) {
        return std::same_as<T, bool>    ? "bool"
               : std::floating_point<T> ? sizeof(T) == 4 ? "f32" : "f64"
               : sizeof(T) == 4         ? "i32"
                                        : "i64";
      });
      std::cout << "input " << input.name << ": " << type << "[" << joined(sizes, ", ") << "]"
                << (input.is_fixed ? ", fixed at bind\n" : "\n");
    }
    std::cout << "outputs: " << joined(model_.outputs(), ", ") << '\n';
    if (!model_.unsupported().empty())
      return void(std::cout << "unsupported: " << joined(model_.unsupported(), ", ") << '\n');
    if (!flags_.inputs && !open.empty()) return void(std::cout << "for a plan, give " << open << '\n');
    if (flags_.inputs) read_inputs(flags_.inputs, std::nullopt);
    const tg::Plan plan = model_.model(asked_).plan(options_);
    if (flags_.plan) common::write_plan(*flags_.plan, plan);
    std::cout << plan.summary << plan.search
              << "peak of memory: " << (plan.total_bytes + (1 << 20) - 1) / (1 << 20) << " MiB a rank\n";
  }

 private:
  static std::string joined(const std::vector<std::string>& words, const char* gap) {
    std::string all;
    for (const std::string& word : words) all += (all.empty() ? "" : gap) + word;
    return all;
  }

  static std::vector<tg::AnyView> views_of(const std::vector<Loaded>& tensors) {
    std::vector<tg::AnyView> views;
    views.reserve(tensors.size());
    for (const Loaded& tensor : tensors) views.push_back(tensor.view);
    return views;
  }

  void refuse_unsupported() const {
    if (asked_.outputs.empty() && !model_.unsupported().empty())
      fail(flags_.model, " has what tgraph cannot run: ", joined(model_.unsupported(), ", "), ".");
  }

  void check_outputs() const {
    common::Claims claims;
    for (const std::filesystem::path& file : model_.files()) claims.keep("the model", file);
    if (flags_.inputs) claims.keep("--inputs", *flags_.inputs);
    if (flags_.machines) claims.keep("--machines", *flags_.machines);
    if (flags_.batches) claims.keep("--batches", *flags_.batches);
    for (const auto& [flag, file] : {std::pair("--outputs", flags_.outputs),
                                     {"--save", flags_.save},
                                     {"--log", flags_.log},
                                     {"--plan", flags_.plan}}) {
      if (file) claims.overwrite(flag, *file);
    }
    if (!flags_.save) return;
    if (model_.files().size() > 1) claims.overwrite("--save", *flags_.save + ".data");
    const std::filesystem::path folder = std::filesystem::absolute(*flags_.save).parent_path();
    if (!std::filesystem::is_directory(folder) || std::filesystem::is_directory(*flags_.save))
      fail("--save ", *flags_.save, " must name a file in a folder that exists.");
  }

  /// Takes the sizes and the fixed inputs from them, and returns the others. With `steps`, each has that many
  /// in front, and it reads the first.
  std::vector<Loaded> read_inputs(const std::optional<std::string>& path, std::optional<Index> steps) {
    if (!path && !model_.inputs().empty())
      fail("--inputs is required: the model takes ", model_.inputs()[0].name, ".");
    if (!path) return {};
    const tg::SafetensorsFile file(*path);
    std::vector<Loaded> given;
    std::set<std::string> known = {steps ? "labels" : ""};
    for (const tg::OnnxInput& input : model_.inputs()) {
      const std::vector<Index> shape = file.shape(*known.insert(input.name).first);
      if (shape.size() != input.sizes.size() + (steps ? 1 : 0) || (steps && shape[0] != *steps))
        fail(*path, ": ", input.name, " has the shape ", common::shape_text(shape), ", but needs ",
             steps ? text("the ", *steps, " steps and then ") : "", input.sizes.size(), " dimensions.");
      const Loaded first =
          load(file, input.name, input.dtype, steps ? std::optional<Index>(0) : std::nullopt);
      for (std::size_t p = 0; p < input.sizes.size() && !input.is_fixed; ++p) {
        if (input.sizes[p] < 0)
          options_.sizes.add(tg::size(tg::DynDim(input.symbols[p]), first.view.sizes()[p]));
      }
      (input.is_fixed ? fixed_ : given).push_back(first);
      if (input.is_fixed) asked_.fixed.emplace(input.name, first.view);
      for (Index step = 1; input.is_fixed && step < steps.value_or(0); ++step) {
        const Loaded other = load(file, input.name, input.dtype, step);
        if (!with_type(input.dtype, [&]<class T>(T /*type*/) {
              return std::ranges::equal(other.view.values<T>(), first.view.values<T>());
            }))
          fail(*path, ": ", input.name, " gives sizes or axes, so it must be the same in every step.");
      }
    }
    for (const std::string& name : file.names()) {
      if (!known.contains(name)) fail(*path, " has the tensor ", name, ", which is no input of the model.");
    }
    return given;
  }

  void on_ranks(const std::function<void(const tg::Options&, bool speaks)>& work) const {
    const auto on_rank = [&](tg::Communicator& ranks) {
      tg::Options own = options_;
      own.communicator = &ranks;
      work(own, ranks.rank() == 0);
    };
    processes_ != nullptr ? on_rank(*processes_)
                          : tg::run_ranks(static_cast<int>(options_.mesh.ranks()), on_rank);
  }

  const Flags& flags_;
  tg::Communicator* processes_;
  tg::OnnxModel model_;
  tg::Options options_;
  tg::OnnxOptions asked_;
  std::vector<Loaded> fixed_;
};

}  // namespace

void run_command(const Flags& flags, tg::Communicator* processes) {
  Command command(flags, processes);
  flags.command == "run" ? command.run() : flags.command == "train" ? command.train() : command.explain();
  common::flush_output();
}

}  // namespace onnx_example
