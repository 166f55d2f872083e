// A trainer's whole state as one safetensors file, which resumes on any mesh, ZeRO stage and storage type.
// docs/training.md has the format. Needs nlohmann-json and xxHash (the CMake target tgraph::io).
#pragma once

#include <set>
#include <tgraph/io/block_hashes.hpp>
#include <tgraph/io/safetensors.hpp>
#include <tgraph/runtime/program.hpp>

namespace tgraph {

/// What a program stores beside a trainer's state, such as its place in the data. UTF-8.
using Notes = std::map<std::string, std::string>;

namespace detail {

inline constexpr const char* checkpoint_name = "checkpoint.safetensors";
inline constexpr const char* checkpoint_format = "tgraph-checkpoint";
inline constexpr const char* checkpoint_version = "1";
inline constexpr std::string_view note_prefix = "note.";

inline std::string state_name(const std::string& parameter, std::string_view value) {
  return text("state/", parameter, "/", value);
}

/// Calls `visit(name, piece)` for each value that the parameter's rule keeps.
void for_each_state(Bound& bound, int parameter, const auto& visit) {
  const int rule = bound.graph().parameters[parameter].rule;
  const Store& store = bound.updater().state().of_rule(rule);
  Index copy = 0;
  for (const std::string_view value : bound.rules().kind(rule).state)
    visit(state_name(bound.weights().names[static_cast<std::size_t>(parameter)], value),
          store.piece(parameter, copy++));
}

/// All ranks gather a slab at a time, and the first writes it. After a failure it gathers on with the others,
/// until all can throw together.
class CheckpointWriter {
 public:
  explicit CheckpointWriter(Bound& bound) : ranks_(bound.ranks()) {
    const Updater& updater = bound.updater();
    if (updater.is_accumulating())
      fail("tgraph::save_checkpoint: micro-batches are waiting for their step. Save after a step.");
    const Progress& progress = updater.progress();
    add_number("updates", progress.updates);
    add_number("random/seed", static_cast<i64>(bound.random_state().seed));
    add_number("random/runs", static_cast<i64>(bound.random_state().runs));
    if (updater.scales_loss()) {
      add_number("loss_scale/value", progress.loss_scale);
      add_number("loss_scale/steady_steps", progress.steady_steps);
    }
    for (int i = 0; i < bound.graph().parameters.size(); ++i) {
      const std::string& name = bound.weights().names[static_cast<std::size_t>(i)];
      add("weight/" + name, updater.master(i));
      if (bound.graph().parameters[i].group == none) continue;
      add_number("updates/" + name, progress.updates - progress.missed[i]);
      for_each_state(bound, i, [&](const std::string& state, const HeldPiece& piece) { add(state, piece); });
    }
    // Widest first, so that each tensor is aligned in a mapping.
    std::ranges::sort(tensors_, {}, [](const Stored& tensor) {
      return std::pair(-size_of(tensor.entry.dtype), std::string_view(tensor.entry.name));
    });
  }

  void save(const std::filesystem::path& folder, const Notes& notes) {
    verdict_.start(ranks_);
    StagedFiles files;
    std::optional<File> file;
    if_writer([&] {
      create_folder(folder);
      file = files.create(folder / checkpoint_name);
      write(*file, std::as_bytes(std::span<const char>(header(*file, notes))));
      hashes_.end_block();
    });
    std::vector<std::byte> slab(hashed_block);
    for (const Stored& tensor : tensors_) {
      const Index size = size_of(tensor.entry.dtype);
      for (Index first = 0, count = tensor.piece ? tensor.piece->count() : 1; first < count;
           first += hashed_block / size) {
        const Index end = std::min(count, first + hashed_block / size);
        tensor.piece ? tensor.piece->copy_to(slab.data(), first, end, ranks_)
                     : static_cast<void>(std::memcpy(slab.data(), &tensor.number, sizeof tensor.number));
        if_writer([&] { write(*file, {slab.data(), static_cast<std::size_t>((end - first) * size)}); });
      }
    }
    if_writer([&] {
      hashes_.end_block();
      file->write(std::as_bytes(hashes_.hashes()));
      file->finish();
      files.commit();
    });
    verdict_.reach();
  }

 private:
  struct Stored {
    HeaderEntry entry;
    std::optional<HeldPiece> piece;
    i64 number = 0;  // its bits, if it is a scalar and no piece
  };

  void add(const std::string& name, const HeldPiece& piece) {
    tensors_.push_back({{name, piece.dtype(), piece.sizes()}, piece});
  }
  template <class T>
  void add_number(const std::string& name, T value) {
    tensors_.push_back({{name, dtype_of<T>, {}}, std::nullopt, std::bit_cast<i64>(value)});
  }

  [[nodiscard]] std::string header(const File& file, const Notes& notes) const {
    Metadata metadata = {{"format", checkpoint_format}, {"version", checkpoint_version}};
    for (const auto& [key, value] : notes) metadata[text(note_prefix, key)] = value;
    std::vector<HeaderEntry> entries;
    Index bytes = 0;
    for (const Stored& tensor : tensors_) bytes += entries.emplace_back(tensor.entry).bytes();
    entries.push_back({"checksums", DType::i64, {1 + ceil_div(bytes, hashed_block)}});
    std::string characters = safetensors_header(file, entries, metadata);
    if (std::ssize(characters) > hashed_block)
      file.refuse("its names and notes take more than ", bytes_text(hashed_block));
    return characters;
  }

  void if_writer(const auto& work) {
    if (ranks_ == nullptr || ranks_->rank() == 0) verdict_.attempt(work);
  }

  void write(File& file, std::span<const std::byte> bytes) {
    hashes_.add(bytes);
    file.write(bytes);
  }

  Communicator* ranks_;
  std::vector<Stored> tensors_;
  BlockHashes hashes_;
  Verdict verdict_;
};

class CheckpointReader {
 public:
  explicit CheckpointReader(const std::filesystem::path& folder)
      : tensors_(folder / checkpoint_name), file_(SafetensorsAccess::file(tensors_)) {
    Metadata metadata = tensors_.metadata();
    if (metadata["format"] != checkpoint_format) file_.refuse("it is damaged, or is not a tgraph checkpoint");
    if (metadata["version"] != checkpoint_version) {
      file_.refuse("its format has the version '", metadata["version"], "', and this release reads version ",
                   checkpoint_version);
    }
    for (const auto& [key, value] : metadata) {
      if (key.starts_with(note_prefix)) notes_[key.substr(note_prefix.size())] = value;
    }
    const std::vector<Index> shape = tensors_.shape("checksums");
    start_ = SafetensorsAccess::data_start(tensors_);
    end_ = file_.size() - (shape.size() == 1 ? 8 * shape[0] : 0);
    if (start_ > hashed_block || end_ < start_ ||
        shape != std::vector{1 + ceil_div(end_ - start_, hashed_block)})
      file_.refuse("it is damaged: its checksums do not cover it");
    hashes_.resize(static_cast<std::size_t>(shape[0]));
    file_.read(end_, std::as_writable_bytes(std::span(hashes_)));
    check_block(0);
  }

  CheckpointReader(const CheckpointReader&) = delete;
  CheckpointReader& operator=(const CheckpointReader&) = delete;
  ~CheckpointReader() = default;

  [[nodiscard]] const Notes& notes() const { return notes_; }

  /// The ranks take the blocks in turn.
  void check_sums(int rank, int ranks) const {
    for (Index block = 1 + rank; block < std::ssize(hashes_); block += ranks) check_block(block);
  }

  /// Changes nothing.
  void check_fit(Bound& bound) const {
    const std::vector<std::string> names = tensors_.names();
    std::set<std::string> unread(names.begin(), names.end());
    const auto expect = [&](const std::string& name, const HeldPiece& piece) {
      if (unread.erase(name) == 0)
        file_.refuse("it has no ", name, ", so it is of another model or optimizer");
      const std::string type = tensors_.dtype(name);
      if (tensors_.shape(name) == piece.sizes() && type == stored_name_of(piece.dtype())) return;
      file_.refuse(name, " is ", type, " of shape ", shape_text(tensors_.shape(name)), ", but the model has ",
                   stored_name_of(piece.dtype()), " of shape ", shape_text(piece.sizes()));
    };
    for (int i = 0; i < bound.graph().parameters.size(); ++i) {
      const std::string& name = bound.weights().names[static_cast<std::size_t>(i)];
      expect("weight/" + name, bound.weights().piece(i));
      if (has_state(bound, i)) for_each_state(bound, i, expect);
      if (bound.graph().parameters[i].group != none) continue;
      std::erase_if(unread,
                    [&](const std::string& other) { return other.starts_with(state_name(name, "")); });
    }
    for (const std::string& name : unread) {
      if (name.starts_with("weight/") || name.starts_with("state/"))
        file_.refuse("there is no place for its ", name, ", so it is of another model or optimizer");
    }
    static_cast<void>(progress_for(bound));
    static_cast<void>(random_state());
  }

  void read_into(Bound& bound) const {
    Updater& updater = bound.updater();
    for (int i = 0; i < bound.graph().parameters.size(); ++i) {
      const std::string weight = "weight/" + bound.weights().names[static_cast<std::size_t>(i)];
      read(weight, bound.weights().piece(i));
      if (updater.state().has_master(i)) read(weight, updater.state().master(i));
      if (bound.graph().parameters[i].group == none) continue;
      for_each_state(bound, i, [&](const std::string& name, const HeldPiece& piece) {
        if (has_state(bound, i)) return read(name, piece);
        piece.load([&](Index /*first*/, std::byte* values, Index count) {
          std::fill_n(values, count * size_of(piece.dtype()), std::byte{});
        });
      });
    }
    updater.resume(progress_for(bound));
    bound.random_state() = random_state();
  }

 private:
  void check_block(Index block) const {
    const Index first = block == 0 ? 0 : start_ + (block - 1) * hashed_block;
    const Index end = block == 0 ? start_ : std::min(first + hashed_block, end_);
    std::vector<std::byte> bytes(static_cast<std::size_t>(end - first));
    file_.read(first, bytes);
    if (hash_of(bytes) != hashes_[static_cast<std::size_t>(block)])
      file_.refuse("it is damaged: bytes ", first, " to ", end - 1, " do not match their checksum");
  }

  /// A parameter that was frozen then has none, and starts afresh.
  [[nodiscard]] bool has_state(const Bound& bound, int parameter) const {
    return bound.graph().parameters[parameter].group != none &&
           tensors_.contains("updates/" + bound.weights().names[static_cast<std::size_t>(parameter)]);
  }

  template <class T = i64>
  [[nodiscard]] T number(const std::string& name) const {
    T value{};
    tensors_.read<T>(name, {&value, 1});
    return value;
  }

  [[nodiscard]] RandomState random_state() const {
    return {static_cast<std::uint64_t>(number("random/seed")),
            static_cast<std::uint64_t>(number("random/runs"))};
  }

  [[nodiscard]] Progress progress_for(Bound& bound) const {
    Progress progress = bound.updater().progress();
    progress.updates = number("updates");
    for (int i = 0; i < progress.missed.size(); ++i) {
      const Index own =
          has_state(bound, i) ? number("updates/" + bound.weights().names[static_cast<std::size_t>(i)]) : 0;
      if (own < 0 || own > progress.updates) file_.refuse("it is damaged: its counts of updates disagree");
      progress.missed[i] = progress.updates - own;
    }
    if (bound.updater().scales_loss() && tensors_.contains("loss_scale/value")) {
      progress.loss_scale = number<f64>("loss_scale/value");
      progress.steady_steps = number("loss_scale/steady_steps");
    }
    return progress;
  }

  void read(const std::string& name, const HeldPiece& piece) const {
    const Index start = SafetensorsAccess::start_of(tensors_, name);
    const Index size = size_of(piece.dtype());
    piece.load([&](Index first, std::byte* values, Index count) {
      file_.read(start + first * size, {values, static_cast<std::size_t>(count * size)});
    });
  }

  SafetensorsFile tensors_;
  const File& file_;
  Notes notes_;
  Index start_ = 0, end_ = 0;  // of the bytes between the header and the checksums
  std::vector<i64> hashes_;
};

inline Notes load_checkpoint(const std::filesystem::path& folder, Bound& bound) {
  Communicator* const ranks = bound.ranks();
  std::optional<CheckpointReader> reader;
  run_together(ranks, [&] {
    reader.emplace(folder);
    ranks == nullptr ? reader->check_sums(0, 1) : reader->check_sums(ranks->rank(), ranks->size());
    reader->check_fit(bound);
  });
  run_together(ranks, [&] { reader->read_into(bound); });
  return reader->notes();
}

}  // namespace detail

/// Writes `folder`/checkpoint.safetensors: the weights or their masters, the optimizer's state, its step
/// counts, the loss scale and the random state. It replaces the last one atomically, and is on disk when this
/// returns. Collective; rank 0 writes.
template <auto Loss>
void save_checkpoint(const std::filesystem::path& folder, Trainer<Loss>& trainer, const Notes& notes = {}) {
  detail::CheckpointWriter(detail::BoundAccess::of(trainer)).save(folder, notes);
}

/// Puts a trainer and its weights back where the checkpoint's stood, and returns the notes. The rules'
/// settings stay the trainer's. A file that is damaged or does not fit is refused before anything changes.
/// Collective; every rank reads its own pieces.
template <auto Loss>
Notes load_checkpoint(const std::filesystem::path& folder, Trainer<Loss>& trainer) {
  return detail::load_checkpoint(folder, detail::BoundAccess::of(trainer));
}

/// The notes alone, for a program that needs them before it can bind.
inline Notes checkpoint_notes(const std::filesystem::path& folder) {
  return detail::CheckpointReader(folder).notes();
}

}  // namespace tgraph
