// Reads an ONNX file into plain records. Weights stay where they are, in a mapping of the file.
#pragma once

#include <charconv>
#include <map>
#include <set>
#include <tgraph/io/file.hpp>
#include <tgraph/onnx/stored.hpp>

namespace tgraph::detail::onnx {

struct Body;

/// What we cannot read of a tensor or a value is a `fault`, which counts only if a node needs it.
struct Initializer {
  std::string name;
  Stored stored;
  std::string fault = {};
  bool is_external = false;
};

struct Attribute {
  Lengths integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  std::shared_ptr<const Initializer> tensor;
  std::shared_ptr<const Body> body;
};

struct Node {
  std::string name, type, domain;
  std::vector<std::string> inputs, outputs;  // one that is left out has an empty name
  std::map<std::string, Attribute, std::less<>> attributes;
};

struct Declared {
  std::string name;
  DType dtype = DType::f32;
  Lengths sizes = {};  // `none` for one that has a symbol
  std::vector<std::string> symbols = {};
  std::string fault = "it is not a tensor of a known rank";
};

struct Body {
  std::vector<Node> nodes;
  std::vector<Initializer> initializers;
  std::vector<Declared> inputs;
  std::vector<std::string> outputs;
};

/// The numbers of the fields that are both read and written.
inline constexpr int graph_field = 7, initializer_field = 5, raw_data_field = 9, external_data_field = 13,
                     data_location_field = 14;

class ModelFile {
 public:
  static constexpr Index least_opset = 7, most_opset = 28;

  explicit ModelFile(const std::filesystem::path& path) : path_(path) {
    const auto [mapping, all] = mapped(path);
    owner_ = mapping;
    bytes = all;
    try {
      if (std::ssize(bytes) > most_message_bytes)
        fail("it has more than 2 GiB. Save its weights as external data");
      read_model();
    } catch (const Error& error) {
      fail("cannot read ", path.string(), ": ", error.what(),
           std::string_view(error.what()).ends_with('.') ? "" : ".");
    }
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  Bytes bytes;
  Body body;
  Index opset = 0;
  std::string producer;
  /// Of external data.
  std::map<std::filesystem::path, std::pair<std::shared_ptr<void>, Bytes>> other_files;

 private:
  static constexpr int most_depth = 16;
  static constexpr Index most_records = Index{1} << 22;

  static std::pair<std::shared_ptr<void>, Bytes> mapped(const std::filesystem::path& path) {
    const File file = File::open(path);
    if (file.size() == 0) return {};
    const std::shared_ptr<void> mapping = file.map();
    return {mapping, {static_cast<const std::byte*>(mapping.get()), static_cast<std::size_t>(file.size())}};
  }

  /// A field of two bytes can stand for a record of hundreds.
  void for_each(Bytes message, const auto& visit) {
    for_each_field(message, [&](const Field& field) {
      if (++records_ > most_records) fail("it has more than ", most_records, " fields");
      visit(field);
    });
  }

  void read_model() {
    int graphs = 0;
    for_each(bytes, [&](const Field& field) {
      if (field.number == 2) producer = field.text();
      if (field.number == graph_field) body = read_body(field.message(), 0), ++graphs;
      if (field.number != 8) return;
      std::string domain;
      Index version = 0;
      for_each(field.message(), [&](const Field& part) {
        if (part.number == 1) domain = part.text();
        if (part.number == 2) version = part.integer();
      });
      if (domain.empty() || domain == "ai.onnx") opset = version;
    });
    require_intact(graphs == 1 && !body.outputs.empty());
    std::set<std::string_view> stored;
    for (const Initializer& tensor : body.initializers) stored.insert(tensor.name);
    std::erase_if(body.inputs, [&](const Declared& input) { return stored.contains(input.name); });
  }

  Body read_body(Bytes message, int depth) {
    if (depth > most_depth) fail("its graphs are nested more than ", most_depth, " deep");
    Body read;
    for_each(message, [&](const Field& field) {
      if (field.number == 1) read.nodes.push_back(read_node(field.message(), depth));
      if (field.number == initializer_field)
        read.initializers.push_back(read_tensor(field.message(), depth == 0));
      if (field.number == 11) read.inputs.push_back(read_declared(field.message()));
      if (field.number == 12) read.outputs.push_back(read_declared(field.message()).name);
      if (field.number == 15) fail("it has a sparse initializer, which is not supported");
    });
    return read;
  }

  Node read_node(Bytes message, int depth) {
    Node node;
    for_each(message, [&](const Field& field) {
      if (field.number == 1) node.inputs.push_back(field.text());
      if (field.number == 2) node.outputs.push_back(field.text());
      if (field.number == 3) node.name = field.text();
      if (field.number == 4) node.type = field.text();
      if (field.number == 5)
        require_intact(node.attributes.insert(read_attribute(field.message(), depth)).second);
      if (field.number == 7 && field.text() != "ai.onnx") node.domain = field.text();
    });
    return node;
  }

  std::pair<std::string, Attribute> read_attribute(Bytes message, int depth) {
    std::string name;
    Attribute value;
    i64 kind = 0;
    for_each(message, [&](const Field& field) {
      if (field.number == 1) name = field.text();
      if (field.number == 2 || field.number == 7) {
        require_intact(field.content.size() % sizeof(f32) == 0);
        std::ranges::copy(Stored{DType::f32, {}, field.content}.values<double>(),
                          std::back_inserter(value.reals));
      }
      if (field.number == 3 || field.number == 8)
        field.for_each_integer([&](i64 each) { value.integers.push_back(each); });
      if (field.number == 4 || field.number == 9) value.texts.push_back(field.text());
      if (field.number == 5)
        value.tensor = std::make_shared<Initializer>(read_tensor(field.message(), false));
      if (field.number == 6) value.body = std::make_shared<Body>(read_body(field.message(), depth + 1));
      if (field.number == 20) kind = field.integer();
    });
    // A writer may leave out a 0.
    if (kind == 1) value.reals.resize(1);
    if (kind == 2) value.integers.resize(1);
    return {name, value};
  }

  Declared read_declared(Bytes message) {
    Declared value;
    i64 element = 0;
    bool has_shape = false;
    const auto read_dim = [&](const Field& dim) {
      value.sizes.push_back(none);
      value.symbols.emplace_back();
      for_each(dim.message(), [&](const Field& field) {
        if (field.number == 1) value.sizes.back() = std::max<Index>(field.integer(), none);
        if (field.number == 2) value.symbols.back() = field.text();
      });
    };
    for_each(message, [&](const Field& field) {
      if (field.number == 1) value.name = field.text();
      if (field.number != 2) return;
      for_each(field.message(), [&](const Field& kind) {
        if (kind.number != 1) return;
        for_each(kind.message(), [&](const Field& part) {
          if (part.number == 1) element = part.integer();
          if (part.number == 2) has_shape = true, for_each(part.message(), read_dim);
        });
      });
    });
    for (std::size_t p = 0; p < value.sizes.size(); ++p) {
      if (value.sizes[p] == none && value.symbols[p].empty()) value.symbols[p] = text(value.name, ":", p);
    }
    if (has_shape) value.fault = fault_of([&] { value.dtype = dtype_numbered(element); });
    return value;
  }

  static std::string fault_of(const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  Initializer read_tensor(Bytes message, bool may_be_external) {
    Initializer tensor;
    Stored& stored = tensor.stored;
    i64 element = 0;
    std::vector<std::byte> listed;
    Lengths integers;
    std::map<std::string, std::string> external;
    stored.owner = owner_;
    for_each(message, [&](const Field& field) {
      if (field.number == 1) field.for_each_integer([&](i64 size) { stored.sizes.push_back(size); });
      if (field.number == 2) element = field.integer();
      if (field.number == 4 || field.number == 10)
        listed.insert(listed.end(), field.content.begin(), field.content.end());
      if (field.number == 5 || field.number == 7)
        field.for_each_integer([&](i64 value) { integers.push_back(value); });
      if (field.number == 8) tensor.name = field.text();
      if (field.number == raw_data_field) stored.bytes = field.message();
      if (field.number == data_location_field) tensor.is_external = field.integer() == 1;
      if (field.number != external_data_field) return;
      std::string key;
      for_each(field.message(),
               [&](const Field& part) { (part.number == 1 ? key : external[key]) = part.text(); });
    });
    const Index count = stored.count();
    if (tensor.is_external && !may_be_external)
      fail("'", tensor.name, "' has external data, which only an initializer of the main graph may");
    if (tensor.is_external) read_external(tensor, external);
    tensor.fault = fault_of([&] { stored.dtype = dtype_numbered(element); });
    if (!tensor.fault.empty()) return tensor;
    for (const i64 value : integers) {
      const Bytes own =
          std::as_bytes(std::span(&value, 1)).first(static_cast<std::size_t>(size_of(stored.dtype)));
      listed.insert(listed.end(), own.begin(), own.end());
    }
    if (!listed.empty()) stored = stored_copy(stored.dtype, stored.sizes, listed);
    if (std::ssize(stored.bytes) != count * size_of(stored.dtype))
      fail("the tensor '", tensor.name, "' has ", stored.bytes.size(), " bytes, but its shape needs ",
           count * size_of(stored.dtype));
    return tensor;
  }

  /// The hub's cache holds a model and its data as links into one other folder, which then counts too.
  void read_external(Initializer& tensor, std::map<std::string, std::string>& keys) {
    namespace fs = std::filesystem;
    const fs::path location = keys["location"], folder = fs::absolute(path_).parent_path();
    std::error_code missing;
    const auto is_within = [&](const fs::path& root) {
      const fs::path inside = fs::weakly_canonical(folder / location, missing)
                                  .lexically_relative(fs::weakly_canonical(root, missing));
      return !inside.empty() && *inside.begin() != "..";
    };
    if (location.empty() || location.has_root_path() || std::ranges::count(location, "..") > 0 ||
        keys["location"].find('\0') != std::string::npos ||
        !(is_within(folder) || is_within(fs::weakly_canonical(path_, missing).parent_path())))
      fail("the external data of '", tensor.name, "' is at '", keys["location"],
           "', which is outside the model's folder");
    if (!other_files.contains(folder / location)) other_files[folder / location] = mapped(folder / location);
    const auto& [mapping, all] = other_files[folder / location];
    const auto number = [&](const char* key, std::size_t value) {
      const std::string& word = keys[key];
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
      require_intact(word.empty() || (error == std::errc() && end == word.data() + word.size()));
      return value;
    };
    const std::size_t offset = number("offset", 0), length = number("length", all.size() - offset);
    if (offset > all.size() || length > all.size() - offset)
      fail(location.string(), " ends before the data of '", tensor.name, "' does");
    tensor.stored.bytes = all.subspan(offset, length);
    tensor.stored.owner = mapping;
  }

  std::filesystem::path path_;
  std::shared_ptr<void> owner_;
  Index records_ = 0;
};

}  // namespace tgraph::detail::onnx
