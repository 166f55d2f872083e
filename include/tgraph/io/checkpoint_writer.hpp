// Writes a checkpoint. The first rank makes the file and its header, and all write its tensors at once.
#pragma once

#include <tgraph/io/checkpoint_file.hpp>
#include <tgraph/io/checkpoint_state.hpp>
#include <tgraph/io/shared_writing.hpp>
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
    for (Stored& tensor : tensors_) tensor.offset = std::exchange(bytes_, bytes_ + tensor.entry.bytes());
  }

  /// As one of the first rank's `files`. Collective.
  void stage(StagedFiles& files, const std::filesystem::path& folder, const Notes& notes) {
    std::optional<File> file;
    std::string head;
    std::vector<i64> facts;  // the header's size, whether the file replaces one, and the letters of its path
    const bool is_first = ranks_ == nullptr || ranks_->rank() == 0;
    run_together(ranks_, [&] {
      if (!is_first) return;
      create_folder(folder);
      file = files.create(name_ = folder / checkpoint_name);
      file->write(head = header(*file, notes));
      facts = {std::ssize(head), std::filesystem::exists(name_) ? 1 : 0};
      for (const char letter : std::filesystem::absolute(files.last_temporary()).string())
        facts.push_back(letter);
    });
    if (ranks_ != nullptr) ranks_->broadcast(facts);
    replaces_ = facts[1] != 0;
    if (!is_first) file = joined(std::span(facts).subspan(2));

    Verdict verdict;
    verdict.start(ranks_);
    std::vector<i64> hashes =
        SharedWriting(ranks_, file ? &*file : nullptr, verdict)
            .write(facts[0], {bytes_, [this](Index first, Index end) { return is_everywhere(first, end); },
                              [this](Index first, Index end, bool is_own, const SharedWriting::Put& put) {
                                for (const Stored& tensor : tensors_) give(tensor, first, end, is_own, put);
                              }});
    verdict.attempt([&] {
      if (!file) return;
      if (is_first) {
        hashes.insert(hashes.begin(), hash_of(std::as_bytes(std::span<const char>(head))));
        file->seek(facts[0] + bytes_);
        file->write(std::as_bytes(std::span(hashes)));
      }
      file->finish();
    });
    verdict.reach();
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
    Index offset = 0;         // after the header

    [[nodiscard]] bool is_everywhere() const { return !piece || piece->is_everywhere(); }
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
    entries.reserve(tensors_.size() + 1);
    for (const Stored& tensor : tensors_) entries.push_back(tensor.entry);
    entries.push_back({"checksums", DType::i64, {1 + ceil_div(bytes_, hashed_block)}});
    std::string characters = safetensors_header(file, entries, metadata);
    if (std::ssize(characters) > hashed_block)
      file.refuse("its names and notes take more than ", bytes_text(hashed_block));
    return characters;
  }

  /// Nothing on a machine that does not share the folder.
  std::optional<File> joined(std::span<const i64> letters) {
    std::string path;
    for (const i64 letter : letters) path += static_cast<char>(letter);
    name_ = std::filesystem::path(path).replace_filename(checkpoint_name);
    try {
      return File::join(path, name_);
    } catch (const Error&) {
      return {};
    }
  }

  [[nodiscard]] bool is_everywhere(Index first, Index end) const {
    return std::ranges::all_of(tensors_, [&](const Stored& tensor) {
      return tensor.is_everywhere() || tensor.offset >= end || tensor.offset + tensor.entry.bytes() <= first;
    });
  }

  /// See `SharedWriting::Source`.
  void give(const Stored& tensor, Index first, Index end, bool is_own, const SharedWriting::Put& put) {
    first = std::max(first, tensor.offset) - tensor.offset;
    end = std::min(end - tensor.offset, tensor.entry.bytes());
    if (first >= end || (tensor.is_everywhere() && !is_own)) return;
    if (!tensor.piece) return put(tensor.offset, std::as_bytes(std::span(&tensor.number, 1)));
    if (is_quantized(tensor.entry.dtype))
      return put(tensor.offset + first,
                 {tensor.piece->blocks()->data + first, static_cast<std::size_t>(end - first)});
    const DType dtype = compute_type(tensor.entry.dtype);
    const Index stored = size_of(tensor.entry.dtype), size = size_of(dtype), most = std::ssize(slab_) / size;
    for (Index from = first / stored; from < end / stored; from += most) {
      const Index to = std::min(end / stored, from + most);
      tensor.piece->copy_to(slab_.data(), from, to, nullptr);
      const auto put_run = [&](Index at, Index count) {
        std::byte* const values = slab_.data() + (at - from) * size;
        if (replaces_ && tensor.is_trained && !is_finite(values, dtype, count))
          fail("cannot write ", name_.string(), ": training has diverged, and ", tensor.entry.name,
               " is not finite. The last checkpoint stays.");
        for (Index i = 0; tensor.entry.dtype == DType::bf16 && i < count; ++i)
          std::memcpy(values + 2 * i, values + 4 * i + 2, 2);  // the other half is zero
        put(tensor.offset + at * stored, {values, static_cast<std::size_t>(count * stored)});
      };
      tensor.is_everywhere() ? put_run(from, to - from) : tensor.piece->for_each_own_run(from, to, put_run);
    }
  }

  Communicator* ranks_;
  std::vector<Stored> tensors_;
  Index bytes_ = 0;        // of them all
  Metadata descriptions_;  // of quantized weights
  std::filesystem::path name_;
  bool replaces_ = false;
  std::vector<std::byte> slab_ = std::vector<std::byte>(hashed_block / 4);
  Stamp stamp_;
};

}  // namespace tgraph::detail
