// Writes a checkpoint. All ranks gather a slab at a time, and the first writes it. After a failure it gathers
// on with the others, until all can throw together.
#pragma once

#include <tgraph/io/checkpoint_file.hpp>
#include <tgraph/io/checkpoint_state.hpp>
#include <tgraph/io/stored_blocks.hpp>

namespace tgraph::detail {

class CheckpointWriter {
 public:
  explicit CheckpointWriter(const RunState& run) : ranks_(run.ranks) {
    if (run.bound != nullptr && run.bound->updater().is_accumulating())
      fail("tgraph::save_checkpoint: micro-batches are waiting for their step. Save after a step.");
    add_number("updates", run.progress.updates);
    add_number("random/seed", static_cast<i64>(run.random.seed));
    add_number("random/runs", static_cast<i64>(run.random.runs));
    if (run.scales_loss) {
      add_number("loss_scale/value", run.progress.loss_scale);
      add_number("loss_scale/steady_steps", run.progress.steady_steps);
    }
    const auto bound_with = run.rules.first_settings(), now = run.rules.settings();
    if (now != bound_with) {
      for (const auto& [name, value] : bound_with) add_number("setting/first/" + name, value);
      for (const auto& [name, value] : now) add_number("setting/now/" + name, value);
    }
    for (int i = 0; const RunState::Parameter& parameter : run.parameters) {
      add("weight/" + parameter.name, parameter.master.value_or(parameter.weight), parameter.is_trained);
      const Index updates = run.progress.updates - run.progress.missed[i++];
      if (parameter.is_trained) add_number("updates/" + parameter.name, updates);
      for (const auto& [name, piece] : parameter.state) add(name, piece);
    }
    if (run.bound != nullptr) {
      for (int i = 0; const RawView& state : run.bound->carried().held())
        add(text("carried/", i++), whole_piece(state, stamp_));
    }
    // Widest first, so that each tensor is aligned in a mapping.
    std::ranges::sort(tensors_, {}, [](const Stored& tensor) {
      return std::pair(-size_of(tensor.entry.dtype), std::string_view(tensor.entry.name));
    });
  }

  /// As one of the first rank's `files`. Collective.
  void stage(StagedFiles& files, const std::filesystem::path& folder, const Notes& notes) {
    verdict_.start(ranks_);
    std::optional<File> file;
    bool replaces = false;
    if_writer([&] {
      create_folder(folder);
      file = files.create(folder / checkpoint_name);
      replaces = std::filesystem::exists(folder / checkpoint_name);
      write(*file, std::as_bytes(std::span<const char>(header(*file, notes))));
      hashes_.end_block();
    });
    std::vector<std::byte> slab(hashed_block);
    for (const Stored& tensor : tensors_) {
      const DType dtype = compute_type(tensor.entry.dtype);
      const Index size = size_of(dtype);
      if (is_quantized(tensor.entry.dtype)) {
        if_writer([&] {
          write(*file, {tensor.piece->blocks()->data, static_cast<std::size_t>(tensor.entry.bytes())});
        });
        continue;
      }
      for (Index first = 0, count = tensor.piece ? tensor.piece->count() : 1; first < count;
           first += hashed_block / size) {
        const Index end = std::min(count, first + hashed_block / size);
        tensor.piece ? tensor.piece->copy_to(slab.data(), first, end, ranks_)
                     : static_cast<void>(std::memcpy(slab.data(), &tensor.number, sizeof tensor.number));
        if_writer([&] {
          if (replaces && tensor.is_trained && !is_finite(slab.data(), dtype, end - first))
            file->refuse("training has diverged, and ", tensor.entry.name,
                         " is not finite. The last checkpoint stays");
          for (Index i = 0; tensor.entry.dtype == DType::bf16 && i < end - first; ++i)
            std::memcpy(slab.data() + 2 * i, slab.data() + 4 * i + 2, 2);  // the other half is zero
          write(*file, {slab.data(), static_cast<std::size_t>((end - first) * size_of(tensor.entry.dtype))});
        });
      }
    }
    if_writer([&] {
      hashes_.end_block();
      file->write(std::as_bytes(hashes_.hashes()));
      file->finish();
    });
    verdict_.reach();
  }

  /// Collective.
  void save(const std::filesystem::path& folder, const Notes& notes) {
    StagedFiles files;
    stage(files, folder, notes);
    run_together(ranks_, [&] { files.commit(); });
  }

 private:
  struct Stored {
    HeaderEntry entry;
    std::optional<HeldPiece> piece;
    i64 number = 0;           // its bits, if it is a scalar and no piece
    bool is_trained = false;  // a weight that an optimizer moves; others may hold infinities on purpose
  };

  static bool is_finite(const std::byte* values, DType dtype, Index count) {
    const auto all = [&](const auto* first) {
      return std::all_of(first, first + count, [](auto value) { return std::isfinite(value); });
    };
    return dtype == DType::f32 ? all(reinterpret_cast<const f32*>(values))
                               : all(reinterpret_cast<const f64*>(values));
  }

  void add(const std::string& name, const HeldPiece& piece, bool is_trained = false) {
    if (piece.blocks() != nullptr && piece.blocks()->slot.is_everywhere) {
      const StoredBlocks stored(name, piece.blocks()->slot);
      stored.describe(descriptions_);
      return tensors_.push_back({stored.entry(), piece});
    }
    tensors_.push_back(
        {{name, piece.fits_bf16() ? DType::bf16 : piece.dtype(), piece.sizes()}, piece, 0, is_trained});
  }
  template <class T>
  void add_number(const std::string& name, T value) {
    tensors_.push_back({{name, dtype_of<T>, {}}, std::nullopt, std::bit_cast<i64>(value)});
  }

  [[nodiscard]] std::string header(const File& file, const Notes& notes) const {
    Metadata metadata = {{"format", checkpoint_format}, {"version", checkpoint_version}};
    metadata.insert(descriptions_.begin(), descriptions_.end());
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
  Metadata descriptions_;  // of quantized weights
  BlockHashes hashes_;
  Verdict verdict_;
  Stamp stamp_;
};

}  // namespace tgraph::detail
