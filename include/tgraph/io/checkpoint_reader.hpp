// Reads a checkpoint into a run, after checking that all of it fits.
#pragma once

#include <set>
#include <tgraph/io/checkpoint_file.hpp>
#include <tgraph/io/checkpoint_state.hpp>
#include <tgraph/io/stored_blocks.hpp>

namespace tgraph::detail {

class CheckpointReader {
 public:
  explicit CheckpointReader(const CheckpointFile& source)
      : tensors_(source.tensors()), file_(source.file()) {}

  /// Changes only the numbers in `run`, which are copies.
  void check_fit(RunState& run) {
    const std::vector<std::string> names = tensors_.names();
    unread_ = {names.begin(), names.end()};
    for (const RunState::Parameter& parameter : run.parameters) {
      expect("weight/" + parameter.name, parameter.weight.dtype(), parameter.weight.sizes());
      if (has_state(parameter)) {
        for (const auto& [name, piece] : parameter.state) expect(name, piece.dtype(), piece.sizes());
      } else if (!parameter.is_trained) {
        const std::string own = state_name(parameter.name, "");
        std::erase_if(unread_, [&](const std::string& other) { return other.starts_with(own); });
      }
    }
    check_carried(run);
    for (const std::string& name : unread_) {
      if (name.starts_with("weight/") || name.starts_with("state/") || name.starts_with("carried/"))
        file_.refuse("there is no place for its ", name, ", so it is of another model or optimizer");
    }
    read_numbers(run);
  }

  void read_into(const RunState& run) const {
    for (const RunState::Parameter& parameter : run.parameters) {
      read("weight/" + parameter.name, parameter.weight);
      if (parameter.master) read("weight/" + parameter.name, *parameter.master);
      for (const auto& [name, piece] : parameter.state)
        has_state(parameter) ? read(name, piece) : clear(piece);
    }
    if (run.bound != nullptr) run.bound->reset_state();
    Stamp stamp;
    for (std::size_t i = 0; i < carried_.size(); ++i)
      read(text("carried/", i),
           whole_piece(run.bound->carried().restore(run.carried_inputs[i], carried_[i]), stamp));
    if (settings_) run.rules.set(*settings_);
  }

 private:
  void expect(const std::string& name, DType dtype, const std::vector<Index>& sizes) {
    if (unread_.erase(name) == 0)
      file_.refuse("it has no ", name, ", so it is of another model or optimizer");
    const bool has_blocks = StoredBlocks::is_in(tensors_, name);
    const std::string type = has_blocks ? "F32" : tensors_.dtype(name);
    const std::vector<Index> shape = has_blocks ? StoredBlocks(name, tensors_).sizes() : tensors_.shape(name);
    if (shape == sizes && (type == stored_name_of(dtype) || (type == "BF16" && dtype == DType::f32))) return;
    file_.refuse(name, " is ", type, " of shape ", shape_text(shape), ", but the model has ",
                 stored_name_of(dtype), " of shape ", shape_text(sizes));
  }

  /// A state has the sizes of its last run, which may be below the program's bounds.
  void check_carried(const RunState& run) {
    if (!tensors_.contains("carried/0")) return;
    for (const int input : run.carried_inputs) {
      const Argument& state = run.bound->graph().inputs[input];
      const std::string name = text("carried/", carried_.size());
      const std::vector<Index> stored = tensors_.contains(name) ? tensors_.shape(name) : std::vector<Index>();
      Extents sizes;
      for (int p = 0; p < state.shape.size(); ++p) {
        const Index bound = run.bound->lowered().ranges()[state.shape[p]].global;
        sizes.push_back(p < std::ssize(stored) ? std::min(stored[static_cast<std::size_t>(p)], bound)
                                               : bound);
      }
      expect(name, state.dtype, {sizes.begin(), sizes.end()});
      carried_.push_back(sizes);
    }
  }

  /// A parameter that was frozen then has none, and starts afresh.
  [[nodiscard]] bool has_state(const RunState::Parameter& parameter) const {
    return parameter.is_trained && tensors_.contains("updates/" + parameter.name);
  }

  template <class T = i64>
  [[nodiscard]] T number(const std::string& name) const {
    T value{};
    tensors_.read<T>(name, {&value, 1});
    return value;
  }

  [[nodiscard]] Rules::Settings settings(std::string_view prefix) const {
    Rules::Settings found;
    for (const std::string& name : unread_) {
      if (name.starts_with(prefix)) found[name.substr(prefix.size())] = number<f64>(name);
    }
    return found;
  }

  void read_numbers(RunState& run) {
    Progress& progress = run.progress;
    progress.updates = number("updates");
    for (int i = 0; const RunState::Parameter& parameter : run.parameters) {
      const Index own = has_state(parameter) ? number("updates/" + parameter.name) : 0;
      if (own < 0 || own > progress.updates) file_.refuse("it is damaged: its counts of updates disagree");
      progress.missed[i++] = progress.updates - own;
    }
    if (run.scales_loss && tensors_.contains("loss_scale/value")) {
      progress.loss_scale = number<f64>("loss_scale/value");
      progress.steady_steps = number("loss_scale/steady_steps");
    }
    run.random = {static_cast<std::uint64_t>(number("random/seed")),
                  static_cast<std::uint64_t>(number("random/runs"))};
    // An optimizer that was given other settings than the saved one began with is meant to differ from it.
    if (settings("setting/first/") == run.rules.settings()) settings_ = settings("setting/now/");
  }

  void read(const std::string& name, const HeldPiece& piece) const {
    if (StoredBlocks::is_in(tensors_, name)) return StoredBlocks(name, tensors_).load(piece, tensors_);
    const Index start = SafetensorsAccess::start_of(tensors_, name);
    const Index size = size_of(piece.dtype());
    piece.load([&](Index first, std::byte* values, Index count) {
      if (piece.dtype() == DType::f32)
        return tensors_.read<f32>(name, {reinterpret_cast<f32*>(values), static_cast<std::size_t>(count)},
                                  first);
      file_.read(start + first * size, {values, static_cast<std::size_t>(count * size)});
    });
  }

  static void clear(const HeldPiece& piece) {
    piece.load([&](Index /*first*/, std::byte* values, Index count) {
      std::fill_n(values, count * size_of(piece.dtype()), std::byte{});
    });
  }

  const SafetensorsFile& tensors_;
  const File& file_;
  std::set<std::string> unread_;
  std::vector<Extents> carried_;
  std::optional<Rules::Settings> settings_;
};

/// The caller then gives the numbers in `run` back to their owner. Collective.
inline Notes read_checkpoint(const std::filesystem::path& folder, RunState& run) {
  std::optional<CheckpointFile> file;
  std::optional<CheckpointReader> reader;
  run_together(run.ranks, [&] {
    file.emplace(folder);
    run.ranks == nullptr ? file->check_sums() : file->check_sums(run.ranks->rank(), run.ranks->size());
    reader.emplace(*file).check_fit(run);
  });
  run_together(run.ranks, [&] { reader->read_into(run); });
  return file->notes();
}

}  // namespace tgraph::detail
