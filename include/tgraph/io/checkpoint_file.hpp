// The container of a checkpoint: its name, version, notes and checksums. docs/training.md has the format.
#pragma once

#include <tgraph/core/notes.hpp>
#include <tgraph/io/block_hashes.hpp>
#include <tgraph/io/safetensors.hpp>

namespace tgraph {
namespace detail {

inline constexpr const char* checkpoint_name = "checkpoint.safetensors";
inline constexpr const char* checkpoint_format = "tgraph-checkpoint";
/// Version 1 is version 2 without the tensors `carried/...` and `setting/...`, and with none in BF16.
inline constexpr const char* checkpoint_version = "2";
inline constexpr std::string_view note_prefix = "note.";

/// An open checkpoint whose header is intact.
class CheckpointFile {
 public:
  explicit CheckpointFile(const std::filesystem::path& folder) : tensors_(folder / checkpoint_name) {
    Metadata metadata = tensors_.metadata();
    if (metadata["format"] != checkpoint_format)
      file().refuse("it is damaged, or is not a tgraph checkpoint");
    if (metadata["version"] != "1" && metadata["version"] != checkpoint_version) {
      file().refuse("its format has the version '", metadata["version"],
                    "', and this release reads the versions 1 to ", checkpoint_version);
    }
    for (const auto& [key, value] : metadata) {
      if (key.starts_with(note_prefix)) notes_[key.substr(note_prefix.size())] = value;
    }
    const std::vector<Index> shape = tensors_.shape("checksums");
    start_ = SafetensorsAccess::data_start(tensors_);
    end_ = file().size() - (shape.size() == 1 ? 8 * shape[0] : 0);
    if (start_ > hashed_block || end_ < start_ ||
        shape != std::vector{1 + ceil_div(end_ - start_, hashed_block)})
      file().refuse("it is damaged: its checksums do not cover it");
    hashes_.resize(static_cast<std::size_t>(shape[0]));
    file().read(end_, std::as_writable_bytes(std::span(hashes_)));
    check_block(0);
  }

  [[nodiscard]] const SafetensorsFile& tensors() const { return tensors_; }
  [[nodiscard]] const File& file() const { return SafetensorsAccess::file(tensors_); }
  [[nodiscard]] const Notes& notes() const { return notes_; }

  /// The ranks take the blocks in turn.
  void check_sums(int rank = 0, int ranks = 1) const {
    for (Index block = 1 + rank; block < std::ssize(hashes_); block += ranks) check_block(block);
  }

 private:
  void check_block(Index block) const {
    const Index first = block == 0 ? 0 : start_ + (block - 1) * hashed_block;
    const Index end = block == 0 ? start_ : std::min(first + hashed_block, end_);
    std::vector<std::byte> bytes(static_cast<std::size_t>(end - first));
    file().read(first, bytes);
    if (hash_of(bytes) != hashes_[static_cast<std::size_t>(block)])
      file().refuse("it is damaged: bytes ", first, " to ", end - 1, " do not match their checksum");
  }

  SafetensorsFile tensors_;
  Notes notes_;
  Index start_ = 0, end_ = 0;  // of the bytes between the header and the checksums
  std::vector<i64> hashes_;
};

}  // namespace detail

/// The notes alone, for a program that needs them before it can bind.
inline Notes checkpoint_notes(const std::filesystem::path& folder) {
  return detail::CheckpointFile(folder).notes();
}

}  // namespace tgraph
