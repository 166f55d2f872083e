// Reads and writes safetensors files: a 64-bit length, a JSON header of that length, then the tensors'
// bytes, end to end. Needs nlohmann-json (the CMake target tgraph::io).
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tgraph/io/file.hpp>
#include <tgraph/io/staged_files.hpp>
#include <tgraph/io/stored_types.hpp>
#include <utility>
#include <vector>

namespace tgraph {

class SafetensorsWriter;

namespace detail {

using Metadata = std::map<std::string, std::string>;

/// The format's own limit.
inline constexpr std::uint64_t max_safetensors_header = 100'000'000;

/// Empty if an extent is negative, or if the extents other than 0 overflow a count of bytes.
inline std::optional<Index> element_count(const std::vector<Index>& shape) {
  constexpr Index most = std::numeric_limits<Index>::max() / 8;
  Index count = 1;
  for (const Index extent : shape) {
    if (extent < 0 || extent > most / count) return std::nullopt;
    count *= std::max<Index>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

inline std::string shape_text(const std::vector<Index>& shape) { return nlohmann::json(shape).dump(); }

struct HeaderEntry {
  std::string name;
  DType dtype;
  std::vector<Index> shape;
  [[nodiscard]] Index bytes() const { return *element_count(shape) * size_of(dtype); }
};

/// All that comes before the bytes of these tensors, padded to a multiple of 8. Errors speak of `file`.
inline std::string safetensors_header(const File& file, const std::vector<HeaderEntry>& entries,
                                      const Metadata& metadata) {
  auto header = nlohmann::json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  Index offset = 0;
  for (const HeaderEntry& entry : entries) {
    header[entry.name] = {{"dtype", stored_name_of(entry.dtype)},
                          {"shape", entry.shape},
                          {"data_offsets", {offset, offset + entry.bytes()}}};
    offset += entry.bytes();
  }
  std::string characters;
  try {
    characters = header.dump();
  } catch (const nlohmann::json::type_error&) {
    file.refuse("a tensor's name or the metadata is not UTF-8");
  }
  characters.append((8 - characters.size() % 8) % 8, ' ');
  const std::uint64_t length = characters.size();
  if (length > max_safetensors_header)
    file.refuse("its header would take ", length, " bytes, and the limit is ", max_safetensors_header);
  return characters.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
}

/// An open file's inside, for the library alone.
struct SafetensorsAccess {
  static const File& file(const auto& tensors) { return tensors.file_; }
  static Index data_start(const auto& tensors) { return tensors.data_start_; }
  static Index start_of(const auto& tensors, std::string_view name) {
    return tensors.data_start_ + tensors.find(name).begin;
  }
  static std::string_view dtype(const auto& tensors, std::string_view name) {
    return tensors.find(name).dtype;
  }
};

/// `SafetensorsWriter::save`, as one of several files that are replaced together.
inline void stage_safetensors(StagedFiles& files, const std::filesystem::path& path,
                              const SafetensorsWriter& writer, const Metadata& metadata);

}  // namespace detail

/// An open file. Only its header is held in memory, and threads may read from it at once.
class SafetensorsFile {
 public:
  /// Checks the header against the file's size, so that no tensor claims bytes that are not there.
  explicit SafetensorsFile(const std::filesystem::path& path) : SafetensorsFile(detail::File::open(path)) {}

  /// The contents of such a file, which must outlive it.
  explicit SafetensorsFile(std::span<const std::byte> bytes) : SafetensorsFile(detail::File::over(bytes)) {}

  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return metadata_; }

  /// In alphabetical order.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(entries_.size());
    for (const auto& entry : entries_) result.push_back(entry.first);
    return result;
  }

  [[nodiscard]] bool contains(std::string_view name) const { return entries_.contains(name); }
  [[nodiscard]] std::vector<Index> shape(std::string_view name) const { return find(name).shape; }

  /// Reads `out.size()` elements in row-major order, from element `first`. Any floating type converts
  /// to f32 or f64, and any integer type to i32 or i64 if its values fit.
  template <Element T>
  void read(std::string_view name, std::span<T> out, Index first = 0) const {
    const Entry& entry = find(name);
    if (first < 0 || std::ssize(out) > entry.count - first) {
      file_.refuse("tensor '", name, "' has ", entry.count, " elements, but ", out.size(),
                   " were asked for from element ", first);
    }
    bool readable = false;
    detail::with_stored_type(entry.dtype, [&]<class Stored>(Stored) {
      if constexpr (detail::ReadableAs<Stored, T>) {
        readable = true;
        convert<Stored>(name, data_start_ + entry.begin + first * Index{sizeof(Stored)}, out);
      }
    });
    if (!readable) {
      file_.refuse("tensor '", name, "' holds ", entry.dtype, ", which does not convert to ",
                   detail::name_of(dtype_of<T>));
    }
  }

 private:
  friend struct detail::SafetensorsAccess;

  struct Entry {
    std::string dtype;
    std::vector<Index> shape;
    Index count = 0;
    Index begin = 0;  // in bytes from the end of the header
    Index end = 0;
  };

  explicit SafetensorsFile(detail::File file) : file_(std::move(file)) {
    const nlohmann::json header = read_header();
    for (const auto& [name, fields] : header.items()) {
      if (name != "__metadata__") entries_.emplace(name, parse_entry(name, fields));
    }
    check_layout();
    const auto found = header.find("__metadata__");
    if (found == header.end() || !found->is_object()) return;
    for (const auto& [key, value] : found->items()) {
      if (value.is_string()) metadata_[key] = value.get<std::string>();
    }
  }

  nlohmann::json read_header() {
    const Index size = file_.size();
    if (size < 8) file_.refuse("it is truncated: ", size, " bytes are too few for a safetensors file");
    std::uint64_t length = 0;
    file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (length > detail::max_safetensors_header) {
      file_.refuse("it is not a safetensors file: it claims a header of ", length,
                   " bytes, and the limit is ", detail::max_safetensors_header);
    }
    data_start_ = 8 + static_cast<Index>(length);
    if (data_start_ > size) {
      file_.refuse("it is truncated: its header ends at byte ", data_start_, ", but it has ", size, " bytes");
    }
    std::string characters(length, ' ');
    file_.read(8, std::as_writable_bytes(std::span(characters)));
    auto header = nlohmann::json::parse(characters, nullptr, /*allow_exceptions=*/false);
    if (!header.is_object()) file_.refuse("its header is not a JSON object");
    return header;
  }

  [[nodiscard]] std::vector<Index> parse_sizes(const std::string& name, const nlohmann::json& fields,
                                               const char* key) const {
    const auto is_size = [](const nlohmann::json& value) {
      return value.is_number_unsigned() && std::in_range<Index>(value.get<std::uint64_t>());
    };
    const auto list = fields.find(key);
    if (list == fields.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
      file_.refuse("tensor '", name, "' needs \"", key, "\" as a list of non-negative integers");
    }
    return list->get<std::vector<Index>>();
  }

  [[nodiscard]] Entry parse_entry(const std::string& name, const nlohmann::json& fields) const {
    const auto dtype = fields.find("dtype");
    if (dtype == fields.end() || !dtype->is_string()) file_.refuse("tensor '", name, "' has no dtype");
    const auto offsets = parse_sizes(name, fields, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      file_.refuse("the data_offsets of tensor '", name, "' are not a beginning and an end");
    }
    const auto extents = parse_sizes(name, fields, "shape");
    const auto count = detail::element_count(extents);
    if (!count) file_.refuse("the shape ", detail::shape_text(extents), " of tensor '", name, "' overflows");
    Entry entry{dtype->get<std::string>(), extents, *count, offsets[0], offsets[1]};

    // A type unknown here still takes a bit for each element, which bounds what a caller allocates.
    const Index bytes = entry.end - entry.begin;
    bool consistent = entry.count / 8 <= bytes;
    detail::with_stored_type(entry.dtype,
                             [&](auto stored) { consistent = entry.count * Index{sizeof(stored)} == bytes; });
    if (!consistent) {
      file_.refuse("tensor '", name, "' has ", bytes, " bytes, which does not match ", entry.dtype,
                   " of shape ", detail::shape_text(extents));
    }
    return entry;
  }

  // The tensors must tile the rest of the file: no overlap, no gap, nothing after the last.
  void check_layout() const {
    std::multimap<std::pair<Index, Index>, std::string_view> by_place;
    for (const auto& [name, entry] : entries_) by_place.emplace(std::pair(entry.begin, entry.end), name);
    Index end = 0;
    for (const auto& [place, name] : by_place) {
      if (place.first != end) {
        file_.refuse("tensor '", name, place.first < end ? "' overlaps another" : "' follows a gap",
                     ": it begins at offset ", place.first, ", not ", end);
      }
      end = place.second;
    }
    const Index present = file_.size() - data_start_;
    if (end != present) {
      file_.refuse(end > present ? "it is truncated" : "it has trailing bytes", ": its header describes ",
                   end, " bytes of tensors, but ", present, " follow");
    }
  }

  [[nodiscard]] const Entry& find(std::string_view name) const {
    const auto found = entries_.find(name);
    if (found == entries_.end()) file_.refuse("it has no tensor '", name, "'");
    return found->second;
  }

  template <class Stored, class T>
  void convert(std::string_view name, Index offset, std::span<T> out) const {
    if constexpr (std::same_as<Stored, T>) {
      file_.read(offset, std::as_writable_bytes(out));
    } else {
      std::vector<Stored> buffer(std::min<std::size_t>(out.size(), 1U << 14U));
      while (!out.empty()) {
        const auto piece = std::span(buffer).first(std::min(buffer.size(), out.size()));
        file_.read(offset, std::as_writable_bytes(piece));
        std::ranges::transform(piece, out.begin(), [&](Stored stored) {
          if constexpr (std::integral<Stored>) {
            if (!std::in_range<T>(stored)) {
              file_.refuse("tensor '", name, "' holds ", +stored, ", which does not fit in ",
                           detail::name_of(dtype_of<T>));
            }
          }
          return static_cast<T>(detail::stored_value(stored));
        });
        offset += static_cast<Index>(piece.size_bytes());
        out = out.subspan(piece.size());
      }
    }
  }

  detail::File file_;
  Index data_start_ = 0;
  detail::Metadata metadata_;
  std::map<std::string, Entry, std::less<>> entries_;
};

/// Collects tensors and saves them as one file.
class SafetensorsWriter {
 public:
  /// Copies `values`, which are in row-major order.
  template <Element T>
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
  template <Element T>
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
  struct Tensor {
    DType dtype;
    std::vector<Index> shape;
    std::function<void(detail::File&)> write;
  };

  static void check_count(const std::string& name, const std::vector<Index>& shape, Index count) {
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
    // Widest elements first, so that each tensor is aligned in a mapping.
    std::vector<const Tensor*> pieces;
    std::vector<detail::HeaderEntry> entries;
    for (const Index width : {8, 4, 1}) {
      for (const auto& [name, tensor] : tensors_) {
        if (detail::size_of(tensor.dtype) != width) continue;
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
