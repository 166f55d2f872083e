// A run on an accelerator: inputs go there through pinned memory, the work is queued or replayed, and the
// results come back. Unless an op's own kernel waits too, the host waits once, at the end.
#pragma once

#include <deque>
#include <tgraph/run/interpreter.hpp>
#include <tgraph/train/updater.hpp>

namespace tgraph::detail {

class DeviceRun {
 public:
  DeviceRun(const Ranges& bounds, Engine& engine, Interpreter& interpreter)
      : graph_(interpreter.schedule().graph),
        engine_(engine),
        interpreter_(interpreter),
        on_host_(graph_.results.size()) {
    Accelerator& accelerator = *engine.accelerator();
    const auto bytes = [&](const Shape& shape, DType dtype) {
      return bounds.elements(shape) * size_of(dtype);
    };
    for (const Argument& input : graph_.inputs) {
      pinned_inputs_.push_back(accelerator.allocate(bytes(input.shape, input.dtype), true, "an input"));
      device_inputs_.push_back(accelerator.allocate(bytes(input.shape, input.dtype), false, "an input"));
    }
    for (const Id result : graph_.results)
      results_.push_back(
          accelerator.allocate(bytes(graph_[result].shape, graph_[result].dtype), true, "a result"));
    views_.resize(pinned_inputs_.size());
    // The host has a part in these, which a replay would leave out.
    can_record_ = !engine.stages() && !interpreter.schedule().has_host_kernels;
  }

  /// In the host's memory.
  [[nodiscard]] const RawView& result(int number) const { return on_host_[number]; }

  /// `updater` is null for a program that does not train.
  void run(const GlobalSizes& sizes, std::span<const RawView> inputs, const Updater* updater) {
    Queue& queue = *engine_.queue();
    kind_.clear();
    for (std::size_t i = 0; i < views_.size(); ++i) {
      RawView& view = views_[i] = inputs[i];
      std::copy_n(view.data, view.count() * size_of(view.dtype),
                  static_cast<std::byte*>(pinned_inputs_[i].get()));
      interpreter_.memories.addresses[static_cast<int>(i)] = view.data =
          static_cast<std::byte*>(device_inputs_[i].get());
    }
    for (Id dim = 0; dim < graph_.dims.size(); ++dim) kind_.push_back(sizes.of(graph_, dim));
    if (updater != nullptr)
      kind_.insert(kind_.end(), {updater->ledger().adds(), updater->ledger().discards(),
                                 updater->ledger().is_last(), updater->generation()});

    for (int i = 0; i < on_host_.size(); ++i) {
      on_host_[i] = interpreter_.result(i);
      on_host_[i].data = static_cast<std::byte*>(results_[static_cast<std::size_t>(i)].get());
    }

    queue.set_step(interpreter_.run.key, updater == nullptr ? 1 : updater->ledger().seed());
    interpreter_.start();
    try {
      enqueue();
    } catch (...) {
      engine_.wait();  // what was queued still reads the pinned memory
      throw;
    }
    engine_.wait();
    try {
      interpreter_.finish(queue.fault());
    } catch (...) {
      recordings_
          .clear();  // a rank that meets an error runs on without its kernels, and may have recorded that
      throw;
    }
  }

 private:
  static constexpr std::size_t most_recordings = 8;

  struct Recording {
    std::vector<Index> kind;
    std::function<void()> replay;
  };

  /// A kind of run is recorded when it comes a second time.
  void enqueue() {
    const auto known = std::ranges::find(recordings_, kind_, &Recording::kind);
    if (known != recordings_.end()) {
      if (!known->replay) known->replay = engine_.queue()->record([this] { work(); });
      return known->replay();
    }
    if (recordings_.size() == most_recordings) recordings_.pop_front();
    if (can_record_) recordings_.push_back({kind_, nullptr});
    work();
  }

  void work() {
    Queue& queue = *engine_.queue();
    queue.open();
    for (std::size_t i = 0; i < views_.size(); ++i)
      queue.transfer(views_[i].data, pinned_inputs_[i].get(), views_[i].count() * size_of(views_[i].dtype));
    interpreter_.execute_all();
    for (int i = 0; i < graph_.results.size(); ++i) {
      const RawView view = interpreter_.result(i);
      queue.transfer(result(i).data, view.data, view.count() * size_of(view.dtype));
    }
    queue.close();
  }

  const Graph& graph_;
  Engine& engine_;
  Interpreter& interpreter_;
  std::vector<std::shared_ptr<void>> pinned_inputs_, device_inputs_, results_;
  std::vector<RawView> views_;
  Table<RawView> on_host_;  // the results
  bool can_record_;
  std::vector<Index> kind_;  // all that the queued work depends on
  std::deque<Recording> recordings_;
};

}  // namespace tgraph::detail
