// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes, end to end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <tgraph/io/file.hpp>
#include <tgraph/io/json.hpp>
#include <tgraph/io/json_tree.hpp>
#include <tgraph/io/stored_types.hpp>
#include <vector>

namespace tgraph::detail {

using Metadata = std::map<std::string, std::string>;

/// The format's own limit.
inline constexpr std::uint64_t max_safetensors_header = 100'000'000;

/// NumPy's.
inline constexpr std::size_t max_stored_rank = 64;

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

/// All that comes before the bytes of these tensors, padded to a multiple of 8, or of 64 if they begin with
/// blocks. Errors speak of `file`.
inline std::string safetensors_header(const File& file, const std::vector<HeaderEntry>& entries,
                                      const Metadata& metadata) {
  JsonTree tree;
  nlohmann::json& header = tree.root = nlohmann::json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  Index offset = 0;
  for (const HeaderEntry& entry : entries) {
    nlohmann::json& fields = header[entry.name];
    fields["dtype"] = stored_name_of(entry.dtype);
    fields["shape"] = entry.shape;
    fields["data_offsets"] = std::array{offset, offset + entry.bytes()};
    offset += entry.bytes();
  }
  std::string characters;
  try {
    characters = header.dump();
  } catch (const nlohmann::json::type_error&) {
    file.refuse("a tensor's name or the metadata is not UTF-8");
  }
  const Index unit = !entries.empty() && is_quantized(entries[0].dtype) ? alignment : 8;
  characters.resize(static_cast<std::size_t>(round_up(std::ssize(characters) + 8, unit) - 8), ' ');
  const std::uint64_t length = characters.size();
  if (length > max_safetensors_header)
    file.refuse("its header would take ", length, " bytes, and the limit is ", max_safetensors_header);
  return characters.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
}

/// One open file, whose header is checked against its size, so that no tensor claims bytes that are not
/// there.
class SafetensorsPart {
 public:
  struct Entry {
    std::string dtype;
    std::vector<Index> shape;
    Index count = 0;
    Index begin = 0;  // in bytes from the end of the header
    Index end = 0;
  };

  explicit SafetensorsPart(File file) : file_(std::move(file)) {
    const JsonTree tree(read_header());
    const nlohmann::json& header = tree.root;
    if (!header.is_object()) file_.refuse("its header is not a JSON object");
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

  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] Index data_start() const { return data_start_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }

 private:
  std::string read_header() {
    const Index size = file_.size();
    if (size < 8) file_.refuse("it is truncated: ", size, " bytes are too few for a safetensors file");
    std::uint64_t length = 0;
    file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (length > max_safetensors_header) {
      file_.refuse("it is not a safetensors file: it claims a header of ", length,
                   " bytes, and the limit is ", max_safetensors_header);
    }
    data_start_ = 8 + static_cast<Index>(length);
    if (data_start_ > size) {
      file_.refuse("it is truncated: its header ends at byte ", data_start_, ", but it has ", size, " bytes");
    }
    std::string characters(length, ' ');
    file_.read(8, std::as_writable_bytes(std::span(characters)));
    if (const std::string fault = JsonLimits::fault_of(characters); !fault.empty())
      file_.refuse("its header is not a JSON object that can be read: ", fault);
    return characters;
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
    if (list->size() > max_stored_rank) {
      file_.refuse("tensor '", name, "' has ", list->size(), " numbers in \"", key, "\", and the limit is ",
                   max_stored_rank);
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
    const auto count = element_count(extents);
    if (!count) file_.refuse("the shape ", shape_text(extents), " of tensor '", name, "' overflows");
    Entry entry{dtype->get<std::string>(), extents, *count, offsets[0], offsets[1]};

    // A type unknown here still takes a bit for each element, which bounds what a caller allocates.
    const Index bytes = entry.end - entry.begin;
    bool consistent = entry.count / 8 <= bytes;
    with_stored_type(entry.dtype,
                     [&](auto stored) { consistent = entry.count * Index{sizeof(stored)} == bytes; });
    if (!consistent) {
      file_.refuse("tensor '", name, "' has ", bytes, " bytes, which does not match ", entry.dtype,
                   " of shape ", shape_text(extents));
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

  File file_;
  Index data_start_ = 0;
  Metadata metadata_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace tgraph::detail
