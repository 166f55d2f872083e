// Writes weights under the names of a TensorMap, as one file or as shards. The ranks gather a slab of one
// tensor at a time.
#pragma once

#include <iomanip>
#include <tgraph/comm/verdict.hpp>
#include <tgraph/io/tensor_map.hpp>

namespace tgraph {

struct StorageOptions {
  /// f32, bf16 or f16.
  DType dtype = DType::f32;
  /// The most in one file, unless a single tensor has more. 0 is no limit.
  Index shard_bytes = 0;
};

namespace detail {

/// Every rank has one. The one that writes calls `stage`, and then all call `finish`.
class TensorSaver {
 public:
  /// `name` is that of a single file, as `model.safetensors`.
  TensorSaver(std::vector<MappedTensor> tensors, std::string name, const StorageOptions& options,
              Communicator* ranks)
      : tensors_(std::move(tensors)), name_(std::move(name)), dtype_(options.dtype), ranks_(ranks) {
    if ((dtype_ != DType::f32 && !is_narrow(dtype_)) || options.shard_bytes < 0)
      fail("tgraph: weights are saved as f32, bf16 or f16, in shards of a positive size, but dtype is ",
           name_of(dtype_), " and shard_bytes ", options.shard_bytes, ".");
    std::ranges::sort(tensors_, {}, &MappedTensor::name);  // as a writer takes them
    for (Index filled = 0; const MappedTensor& tensor : tensors_) {
      const Index bytes = tensor.view.count() * size_of(dtype_);
      if (options.shard_bytes > 0 && filled > 0 && filled + bytes > options.shard_bytes)
        filled = 0, ++shards_;
      filled += bytes;
      bytes_ += bytes;
      places_.push_back(shards_);
    }
  }

  /// Returns the names of the files.
  std::set<std::string> stage(StagedFiles& files, const std::filesystem::path& folder) {
    const std::string stem = std::filesystem::path(name_).stem().string();
    std::set<std::string> written;
    nlohmann::json index = {{"metadata", {{"total_size", bytes_}}}};
    for (std::size_t i = 0, shard = 1; shard <= shards_; ++shard) {
      const std::string file = shards_ == 1 ? name_
                                            : text(stem, "-", std::setfill('0'), std::setw(5), shard, "-of-",
                                                   std::setw(5), shards_, ".safetensors");
      SafetensorsWriter writer;
      for (; i < tensors_.size() && places_[i] == shard; ++i) {
        SafetensorsAccess::add(writer, {tensors_[i].name, dtype_, tensors_[i].shape}, [this, i](File& out) {
          while (done_ == i) write(out, next());
        });
        index["weight_map"][tensors_[i].name] = file;
      }
      stage_safetensors(files, folder / file, writer, {{"format", "pt"}});
      written.insert(file);
    }
    if (shards_ > 1)
      files.write(folder / *written.insert(name_ + ".index.json").first,
                  [&](File& file) { file.write(index.dump(2) + "\n"); });
    return written;
  }

  /// Takes part in the gathers that are left, in which other ranks may wait.
  void finish() {
    while (done_ < tensors_.size()) next();
  }

 private:
  static constexpr Index slab = Index{1} << 18;

  void write(File& file, std::span<const f32> values) const {
    if (dtype_ == DType::f32) return file.write(std::as_bytes(values));
    std::vector<std::uint16_t> narrowed(values.size());
    cpu::strided::convert_run(narrowed.data(), dtype_, values.data(), DType::f32, std::ssize(values));
    file.write(std::as_bytes(std::span(narrowed)));
  }

  std::vector<f32> next() {
    const MappedTensor& tensor = tensors_[done_];
    std::vector<f32> values(static_cast<std::size_t>(std::min(slab, tensor.view.count() - first_)));
    const Index first = std::exchange(first_, first_ + slab);
    if (first_ >= tensor.view.count()) first_ = 0, ++done_;
    if (ranks_ == nullptr && tensor.view.local_sizes() != tensor.view.sizes())
      fail("tgraph: ", tensor.name, " is sharded. Give its ranks to save it.");
    tensor.view.copy_to(first, values, ranks_);
    if (tensor.amend) tensor.amend(first, values);
    // No gradient follows a run's last update to show that it overflowed.
    const f32 limit = dtype_ == DType::f16    ? 65520.0F
                      : dtype_ == DType::bf16 ? 0x1.ffp127F
                                              : std::numeric_limits<f32>::infinity();
    if (std::ranges::all_of(values, [limit](f32 value) { return std::abs(value) < limit; })) return values;
    done_ = tensors_.size();  // every rank has seen this
    fail(tensor.name, " is not finite in ", name_of(dtype_),
         ", so nothing was saved. If training diverged, try a lower learning rate.");
  }

  std::vector<MappedTensor> tensors_;
  std::string name_;
  DType dtype_;
  Communicator* ranks_;
  std::vector<std::size_t> places_;  // each tensor's shard, from 1
  std::size_t shards_ = 1, done_ = 0;
  Index first_ = 0;  // of the next slab, in its tensor
  Index bytes_ = 0;
};

}  // namespace detail

/// Replaces `path` atomically. Shards are named after it, and get an index in its place. Collective if there
/// are `ranks`, of which the first writes.
inline void save_weights(const ParameterViews& weights, const std::filesystem::path& path,
                         const TensorMap& map, const StorageOptions& options = {},
                         Communicator* ranks = nullptr) {
  using namespace detail;
  if (!weights.adapters().empty())
    fail("tgraph::save_weights: a map has no place for adapters, such as ", weights.adapters()[0], ".");
  TensorSaver saver(mapped_tensors(weights, map), path.filename().string(), options, ranks);
  StagedFiles files;
  Verdict verdict;
  verdict.start(ranks);
  verdict.attempt([&] {
    if (ranks != nullptr && ranks->rank() != 0) return;
    const std::set<std::string> written = saver.stage(files, path.parent_path());
    for (const std::string& other : {path.filename().string(), path.filename().string() + ".index.json"}) {
      if (!written.contains(other)) files.remove(path.parent_path() / other);
    }
  });
  saver.finish();
  verdict.reach();
  run_together(ranks, [&] { files.commit(); });
}

}  // namespace tgraph
