// Reads and writes safetensors files. Needs nlohmann-json (the CMake target tgraph::io).
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <span>
#include <string_view>
#include <tgraph/io/safetensors_header.hpp>
#include <tgraph/io/staged_files.hpp>
#include <utility>

namespace tgraph {

class SafetensorsWriter;

namespace detail {

/// An open file's inside, for the library alone.
struct SafetensorsAccess {
  /// The index, if there is one.
  static const File& file(const auto& tensors) { return tensors.file(); }
  static Index data_start(const auto& tensors) { return tensors.parts_[0].data_start(); }
  static Index start_of(const auto& tensors, std::string_view name) {
    return tensors.part_with(name).data_start() + tensors.find(name).begin;
  }
  static const File& file_with(const auto& tensors, std::string_view name) {
    return tensors.part_with(name).file();
  }
  /// To a writer. `write(file)` gives the bytes.
  static void add(auto& writer, const HeaderEntry& entry, std::function<void(File&)> write) {
    writer.insert(entry.name, {entry.dtype, entry.shape, std::move(write)});
  }
};

/// `SafetensorsWriter::save`, as one of several files that are replaced together.
inline void stage_safetensors(StagedFiles& files, const std::filesystem::path& path,
                              const SafetensorsWriter& writer, const Metadata& metadata);

}  // namespace detail

/// An open file, or the shards of one. Only headers are held in memory, and threads may read from it at once.
class SafetensorsFile {
 public:
  /// A name that ends in `.index.json` is taken for Hugging Face's list of the shards beside it.
  explicit SafetensorsFile(const std::filesystem::path& path) {
    if (!path.string().ends_with(".index.json")) {
      add(detail::File::open(path));
      return;
    }
    index_ = detail::File::open(path);
    const detail::Metadata places = read_index();
    std::set<std::string_view> opened;
    for (const auto& [name, shard] : places) {
      if (opened.insert(shard).second) add(detail::File::open(path.parent_path() / shard));
      if (!contains(name)) file().refuse("it lists tensor '", name, "' in ", shard, ", which lacks it");
    }
  }

  /// The contents of one file, which must outlive it.
  explicit SafetensorsFile(std::span<const std::byte> bytes) { add(detail::File::over(bytes)); }

  /// What to open in a Hugging Face folder: model.safetensors, or else its index.
  static std::filesystem::path path_in(const std::filesystem::path& folder) {
    const std::filesystem::path whole = folder / "model.safetensors",
                                index = folder / "model.safetensors.index.json";
    return !detail::is_there(whole) && detail::is_there(index) ? index : whole;
  }

  /// With shards, that of one of them.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return parts_.at(0).metadata(); }

  /// In alphabetical order.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(places_.size());
    for (const auto& place : places_) result.push_back(place.first);
    return result;
  }

  [[nodiscard]] bool contains(std::string_view name) const { return places_.contains(name); }
  [[nodiscard]] std::vector<Index> shape(std::string_view name) const { return find(name).shape; }
  /// As the format spells it: `F32`, `BF16`, `I64`.
  [[nodiscard]] std::string dtype(std::string_view name) const { return find(name).dtype; }

  /// Reads `out.size()` elements in row-major order, from element `first`. A floating type converts to any
  /// other, and an integer type to i32 or i64 if its values fit.
  template <detail::Storable T>
  void read(std::string_view name, std::span<T> out, Index first = 0) const {
    const detail::SafetensorsPart& part = part_with(name);
    const auto& entry = find(name);
    if (first < 0 || std::ssize(out) > entry.count - first) {
      part.file().refuse("tensor '", name, "' has ", entry.count, " elements, but ", out.size(),
                         " were asked for from element ", first);
    }
    bool readable = false;
    detail::with_stored_type(entry.dtype, [&]<class Stored>(Stored) {
      if constexpr (detail::ReadableAs<Stored, detail::StoredValue<T>>) {
        readable = true;
        convert<Stored>(part.file(), name, part.data_start() + entry.begin + first * Index{sizeof(Stored)},
                        out);
      }
    });
    if (!readable) {
      part.file().refuse("tensor '", name, "' holds ", entry.dtype, ", which does not convert to ",
                         detail::name_of(dtype_of<T>));
    }
  }

 private:
  friend struct detail::SafetensorsAccess;

  void add(detail::File file) {
    const detail::SafetensorsPart& part = parts_.emplace_back(std::move(file));
    for (const auto& [name, entry] : part.entries()) {
      if (!places_.emplace(name, parts_.size() - 1).second)
        part.file().refuse("another shard has its tensor '", name, "' too");
    }
  }

  /// The shard of each tensor.
  [[nodiscard]] detail::Metadata read_index() const {
    const auto size = static_cast<std::size_t>(file().size());
    if (size > detail::max_safetensors_header)
      file().refuse("it has ", size, " bytes, and the limit is ", detail::max_safetensors_header);
    std::string characters(size, ' ');
    file().read(0, std::as_writable_bytes(std::span(characters)));
    if (const std::string fault = detail::JsonLimits::fault_of(characters); !fault.empty())
      file().refuse(fault);
    const detail::JsonTree tree(characters);
    const nlohmann::json& index = tree.root;
    const auto map = index.find("weight_map");
    if (map == index.end() || !map->is_object() || map->empty()) file().refuse("it has no weight_map");
    detail::Metadata places;
    for (const auto& [name, shard] : map->items()) {
      const std::string& place = places[name] = shard.is_string() ? shard.get<std::string>() : "";
      if (place.empty() || place.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
        file().refuse("the shard of tensor '", name, "' is not the name of a file beside it");
    }
    return places;
  }

  [[nodiscard]] const detail::File& file() const { return index_ ? *index_ : parts_.at(0).file(); }

  [[nodiscard]] const detail::SafetensorsPart& part_with(std::string_view name) const {
    const auto found = places_.find(name);
    if (found == places_.end()) file().refuse("it has no tensor '", name, "'");
    return parts_[found->second];
  }

  [[nodiscard]] const detail::SafetensorsPart::Entry& find(std::string_view name) const {
    return part_with(name).entries().find(name)->second;
  }

  template <class Stored, class T>
  static void convert(const detail::File& file, std::string_view name, Index offset, std::span<T> out) {
    if constexpr (std::same_as<Stored, T>) {
      file.read(offset, std::as_writable_bytes(out));
    } else {
      std::vector<Stored> buffer(std::min<std::size_t>(out.size(), 1U << 14U));
      while (!out.empty()) {
        const auto piece = std::span(buffer).first(std::min(buffer.size(), out.size()));
        file.read(offset, std::as_writable_bytes(piece));
        std::ranges::transform(piece, out.begin(), [&](Stored stored) {
          if constexpr (std::integral<Stored>) {
            if (!std::in_range<T>(stored)) {
              file.refuse("tensor '", name, "' holds ", +stored, ", which does not fit in ",
                          detail::name_of(dtype_of<T>));
            }
          }
          return static_cast<T>(static_cast<detail::StoredValue<T>>(detail::stored_value(stored)));
        });
        offset += static_cast<Index>(piece.size_bytes());
        out = out.subspan(piece.size());
      }
    }
  }

  std::optional<detail::File> index_;
  std::vector<detail::SafetensorsPart> parts_;
  std::map<std::string, std::size_t, std::less<>> places_;  // the part of each tensor
};

/// Collects tensors and saves them as one file.
class SafetensorsWriter {
 public:
  /// Copies `values`, which are in row-major order.
  template <detail::Storable T>
  void add(const std::string& name, std::vector<Index> shape, std::span<const T> values) {
    check_count(name, shape, std::ssize(values));
    const auto bytes = std::as_bytes(values);
    insert(name, {dtype_of<T>, std::move(shape),
                  [copy = std::vector(bytes.begin(), bytes.end())](detail::File& file) {
                    file.write(std::span(copy));
                  }});
  }

  /// Calls `produce()` for the values only when it writes them, so that one tensor at a time is in memory.
  /// Tensors of one element size are written in the alphabetical order of their names.
  template <detail::Storable T>
    requires(!std::same_as<T, bool>)
  void add_lazily(const std::string& name, const std::vector<Index>& shape,
                  std::function<std::vector<T>()> produce) {
    check_count(name, shape, detail::element_count(shape).value_or(-1));
    insert(name, {dtype_of<T>, shape, [name, shape, produce = std::move(produce)](detail::File& file) {
                    const std::vector<T> values = produce();
                    check_count(name, shape, std::ssize(values));
                    file.write(std::as_bytes(std::span(values)));
                  }});
  }

  /// Replaces `path` atomically: after a failure, what was there is whole.
  void save(const std::filesystem::path& path,
            const std::map<std::string, std::string>& metadata = {}) const {
    detail::StagedFiles files;
    detail::stage_safetensors(files, path, *this, metadata);
    files.commit();
  }

 private:
  friend struct detail::SafetensorsAccess;

  struct Tensor {
    DType dtype;
    std::vector<Index> shape;
    std::function<void(detail::File&)> write;
  };

  static void check_count(const std::string& name, const std::vector<Index>& shape, Index count) {
    if (shape.size() > detail::max_stored_rank)
      detail::fail("tgraph::SafetensorsWriter::add: tensor '", name, "' has more than ",
                   detail::max_stored_rank, " dimensions.");
    if (detail::element_count(shape) == count) return;
    detail::fail("tgraph::SafetensorsWriter::add: tensor '", name, "' has shape ", detail::shape_text(shape),
                 " but ", count, " values.");
  }

  void insert(const std::string& name, Tensor tensor) {
    if (name == "__metadata__" || !tensors_.emplace(name, std::move(tensor)).second) {
      detail::fail("tgraph::SafetensorsWriter::add: the name '", name, "' is taken.");
    }
  }

  void write(detail::File& file, const detail::Metadata& metadata) const {
    // Blocks and then the widest elements first, so that each tensor is aligned in a mapping.
    std::vector<const Tensor*> pieces;
    std::vector<detail::HeaderEntry> entries;
    for (const Index width : {0, 8, 4, 2, 1}) {
      for (const auto& [name, tensor] : tensors_) {
        if ((detail::is_quantized(tensor.dtype) ? 0 : detail::size_of(tensor.dtype)) != width) continue;
        entries.push_back({name, tensor.dtype, tensor.shape});
        pieces.push_back(&tensor);
      }
    }
    file.write(detail::safetensors_header(file, entries, metadata));
    for (const Tensor* piece : pieces) piece->write(file);
  }

  friend void detail::stage_safetensors(detail::StagedFiles&, const std::filesystem::path&,
                                        const SafetensorsWriter&, const detail::Metadata&);

  std::map<std::string, Tensor> tensors_;
};

inline void detail::stage_safetensors(StagedFiles& files, const std::filesystem::path& path,
                                      const SafetensorsWriter& writer, const Metadata& metadata) {
  files.write(path, [&](File& file) { writer.write(file, metadata); });
}

}  // namespace tgraph
