// Binds the model and runs it. The commands share this file so that their kernels compile once.
#include "commands.hpp"

#include <tgraph/lm/gpt2.hpp>
#include <tgraph/lm/llama.hpp>

#include "talk.hpp"
#include "total.hpp"
#include "training.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace gpt {
namespace {

/// One rank's part in `train` or `eval`. Rank 0 reports and saves.
template <class Model>
struct Run {
  const Flags& flags;
  const Config& config;
  const Data& data;
  tg::Options options;
  tg::Budget held_out_budget;
  lm::Destination* destination = nullptr;

  [[nodiscard]] bool speaks() const { return options.communicator->rank() == 0; }

  void evaluate() const {
    auto program = tg::bind<lm::loss<Model>>(load_weights<Model>(flags, config, options), options);
    const Index steps = std::min(flags.steps.value_or(data.batches.count()), data.batches.count());
    start_pictures(flags, program, speaks());
    std::optional<Report> report;
    if (speaks()) report.emplace(flags, program.plan(), steps);
    for (Index step = 0; step < steps; ++step) {
      const TokenBatch batch = data.batches[step];
      const float loss = program(batch.tokens, batch.labels, batch.positions)();
      if (report) report->step({&batch, 1}, loss);
    }
    const tg::Profile profile = stop_pictures(flags, program);
    if (!report) return;
    write_profile(flags, profile);
    report->print_mean();
  }

  void start() const {
    if (flags.command == "eval") return evaluate();
    Training<Model>(flags, config, data, options, held_out_budget, speaks() ? destination : nullptr).run();
  }
};

/// Calls `work(ranks)` as one of mpirun's processes, or else on a thread for each rank of the mesh.
void on_ranks(tg::Communicator* processes, const tg::Options& options,
              const std::function<void(tg::Communicator&)>& work) {
  processes != nullptr ? work(*processes) : tg::run_ranks(static_cast<int>(options.mesh.ranks()), work);
}

/// Opens the GPU, if the flags ask for one. Returns the communicator to use in place of `processes`.
tg::Communicator* open_device(const Flags& flags, tg::Communicator* processes, Gpu& gpu) {
  if (flags.tf32 && (flags.device != "cuda" || flags.dtype != "f32"))
    fail("--tf32 needs --device cuda and --dtype f32.");
  if (flags.device == "cuda") {
    open_gpu({flags.tf32 ? "tf32" : flags.dtype.c_str(), processes != nullptr,
              std::chrono::seconds(flags.timeout)},
             gpu);
  }
  return gpu.ranks ? gpu.ranks.get() : processes;
}

template <class Model>
void run_on_data(Flags& flags, Config& config, tg::Communicator* processes, Gpu& gpu) {
  const Data data = load_data(flags, config);
#ifdef __GLIBC__
  malloc_trim(0);  // the tokenizer is gone, and its memory would stay resident
#endif
  tg::Options options = options_for(flags, config, data.batches.rows(), data.batches.length());
  processes = open_device(flags, processes, gpu);
  options.accelerator = gpu.accelerator;
  const bool first = processes == nullptr || processes->rank() == 0;
  const auto plan_loss = [](const tg::Options& own) { return tg::plan_for<lm::loss<Model>>(own); };
  const auto plan = [&](const tg::Options& own) {
    return flags.command == "eval" ? plan_loss(own)
                                   : tg::plan_for<lm::loss<Model>>(optimizer_for(flags), own);
  };
  TotalBudget total(flags, config, data, processes, plan, plan_loss);
  const tg::Budget held_out_budget = total.fit(options);
  if (flags.dry_run) {
    if (!first) return;
    const tg::Plan chosen = plan(options);
    write_plan(flags, chosen);
    std::cout << flags.notices << chosen.summary << chosen.search << total.table(options, chosen);
    return;
  }
  if (gpu.accelerator && first)
    std::cout << "device: " << gpu.accelerator->name() << (gpu.ranks ? ", with NCCL\n" : "\n");
  std::unique_ptr<lm::Destination> destination;
  tg::run_together(processes, [&] {
    if (first && flags.resume) check_checkpoint_is_current(flags, config);
    if (first && flags.save) destination = claim_destination(flags, config);
  });
  on_ranks(processes, options, [&](tg::Communicator& ranks) {
    Run<Model> run{flags, config, data, options, held_out_budget, destination.get()};
    run.options.communicator = &ranks;
    run.start();
  });
  if (destination) destination->check_is_as_asked();
}

template <class Model>
void run_talk(const Flags& flags, const Config& config, tg::Communicator* processes, Gpu& gpu) {
  Talk talk(flags, config);
  tg::Options shared = options_for(flags, config, talk.rows(), talk.length());
  processes = open_device(flags, processes, gpu);
  shared.accelerator = gpu.accelerator;
  if (shared.mesh.is_auto()) {
    // Most of the time goes to steps of one token.
    tg::Options step = options_for(flags, config, talk.rows(), 1);
    step.accelerator = gpu.accelerator;
    shared.mesh = tg::plan_for<lm::loss<Model>>(step).mesh;
  }
  on_ranks(processes, shared, [&](tg::Communicator& ranks) {
    tg::Options options = shared;
    options.communicator = &ranks;
    lm::Generator generator(load_weights<Model>(flags, config, options), config, options, talk.how());
    talk.run(generator, ranks);
  });
}

/// `merge` or `quantize`.
template <class Model>
void convert(const Flags& flags, const Config& config) {
  if (flags.command == "merge" && !lm::find_weights(flags.model))
    fail(flags.model, " has no model.safetensors to merge the adapter into.");
  if (flags.command == "merge" && !flags.adapter && !lm::has_adapter(flags.model))
    fail("--adapter is required: ", flags.model, " has no adapter of its own.");
  const tg::Options options = options_for(flags, config, 1, 1);
  const std::string notice = random_weights_notice(flags);
  const auto destination = claim_destination(flags, config, options.weights);
  auto weights = load_weights<Model>(flags, config, options);
  lm::save(weights, config, destination.get());
  destination->check_is_as_asked();
  std::cout << notice << "saved to " << flags.save.value_or("") << '\n';
}

void tokenize(const Flags& flags, const Config& config) {
  Tokenizer tokenizer(config);
  const auto print = [](const std::vector<i64>& ids) {
    for (const char* gap = ""; const i64 id : ids) std::cout << std::exchange(gap, " ") << id;
    std::cout << '\n';
  };
  if (flags.chat) {
    tokenizer.start_chat(flags);
    std::vector<std::vector<i64>> all;  // so that a bad line prints nothing
    tokenizer.for_each_example(*flags.chat,
                               [&](tg::Example example) { all.push_back(std::move(example.tokens)); });
    std::ranges::for_each(all, print);
    return;
  }
  const std::string words = flags.text ? tg::read_file(*flags.text) : flags.prompts[0];
  if (words.empty()) fail("empty text: there is nothing to tokenize.");
  print(tokenizer.encode(words));
}

template <class Model>
void run_with(Flags& flags, Config& config, tg::Communicator* processes, Gpu& gpu) {
  if (flags.command == "train" || flags.command == "eval")
    return run_on_data<Model>(flags, config, processes, gpu);
  if (!flags.mesh.empty()) return run_talk<Model>(flags, config, processes, gpu);
  if (processes != nullptr && processes->rank() != 0) return;
  if (flags.command == "tokenize") return tokenize(flags, config);
  flags.command == "merge" || flags.command == "quantize" ? convert<Model>(flags, config)
                                                          : run_talk<Model>(flags, config, nullptr, gpu);
}

}  // namespace

void run_command(Flags flags, tg::Communicator* processes, Gpu& gpu) {
  check_outputs(flags);
  settle_adapter(flags);
  Config config = config_for(flags);
  settle_weights(flags, config);
  config.is_gpt2() ? run_with<lm::Gpt2>(flags, config, processes, gpu)
                   : run_with<lm::Llama>(flags, config, processes, gpu);
  if (caught_signal == 0) common::flush_output();  // a signal may be why nobody reads it any more
}

}  // namespace gpt
