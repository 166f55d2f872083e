// libFuzzer's target for the readers of files and flags. The environment's READER names one. Bad input may
// only throw an Error. `scripts/fuzz` builds and runs it.
#include <unistd.h>

#include <fstream>
#include <tgraph/io/checkpoint.hpp>
#include <tgraph/lm/config.hpp>
#include <tgraph/onnx/import.hpp>
#include <tgraph/text/tokenizer.hpp>

namespace {

namespace fs = std::filesystem;
namespace tg = tgraph;
using tg::f32, tg::Value;

const fs::path folder = tg::detail::text("work-", getpid());

void write(const char* name, std::string_view content) {
  std::ofstream(folder / name, std::ios::binary) << content;
}

/// Takes what comes before the first form feed off the input.
std::string_view next_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\f'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

void read_all(const tg::SafetensorsFile& file) {
  for (const std::string& name : file.names()) {
    const auto count = static_cast<std::size_t>(*tg::detail::element_count(file.shape(name)));
    const auto read = [&]<class T>(T /*type*/) {
      file.read<T>(name, {std::make_unique<T[]>(count).get(), count});
    };
    const char kind = file.dtype(name)[0];
    file.dtype(name) == "BOOL"   ? read(false)
    : kind == 'F' || kind == 'B' ? (read(f32{}), read(tg::f16{}))
                                 : read(tg::i32{});
  }
}

/// The header's length is put right, or few inputs would get past it.
std::string with_length(std::string_view input) {
  const std::string_view header = next_part(input);
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(input);
}

void safetensors(std::string_view input) {
  const std::string bytes = input.starts_with('{') ? with_length(input) : std::string(input);
  read_all(tg::SafetensorsFile(std::as_bytes(std::span(bytes))));
}

void shards(std::string_view input) {
  write("model.safetensors.index.json", next_part(input));
  write("a", with_length(input));
  write("b", with_length(R"({"y":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})"
                         "\f1"));
  read_all(tg::SafetensorsFile(tg::SafetensorsFile::path_in(folder)));
}

struct Unit : tg::Dim<"unit", 2> {};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Unit>, w));
};
constexpr Value<f32> loss(Net net) { return tg::sum(net.w); }

/// So are the checksums, which come last.
void checkpoint(std::string_view input) {
  static tg::Weights<Net> weights({}, tg::DType::f16);
  static auto trainer = tg::bind<loss>(weights, tg::AdamW{}, {.threads = 1});
  std::string bytes = with_length(input);
  const std::size_t start = 8 + next_part(input).size();
  const auto all = std::as_bytes(std::span(bytes));
  const tg::i64 sums[] = {tg::detail::hash_of(all.first(start)), tg::detail::hash_of(all.subspan(start))};
  write("checkpoint.safetensors", bytes.append(reinterpret_cast<const char*>(sums), sizeof sums));
  tg::load_checkpoint(folder, trainer);
  trainer.step();
}

/// A text, and then a part for each file. An empty part is a file that the folder lacks.
void tokenizer(std::string_view input) {
  const std::string_view text = next_part(input);
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "vocab.txt",
                           "special_tokens_map.json", "added_tokens.json"}) {
    const std::string_view content = next_part(input);
    content.empty() ? void(fs::remove(folder / name)) : write(name, content);
  }
  const tg::Tokenizer tokenizer(folder);
  const std::string decoded = tokenizer.decode(tokenizer.encode(text, {.max_length = 32}));
  if (tg::detail::tokenizing::valid_bytes(decoded) != decoded.size()) std::abort();
}

void config(std::string_view input) {
  write("config.json", input);
  tg::lm::read_config(folder);
}

/// As far as one of our graphs, with every open size at 2.
void onnx(std::string_view input) {
  using namespace tg::detail::onnx;
  write("model.onnx", input);
  const auto file = std::make_shared<ModelFile>(folder / "model.onnx");
  const auto survey = std::make_shared<Survey>(*file, file->body.outputs);
  if (!survey->unsupported.empty()) return;
  tg::Options options;
  for (const Declared& declared : file->body.inputs) {
    for (const std::string& symbol : declared.symbols) {
      if (!symbol.empty()) options.sizes.add(tg::size(tg::DynDim(symbol), 2));
    }
  }
  Import({file, survey, file->body.outputs}, options, tg::detail::cpu::all_kernels<xsimd::default_arch>())
      .run();
}

void mesh(std::string_view input) {
  if (tg::MeshShape(std::string(input)).ranks() < 1) std::abort();
}

void budget(std::string_view input) {
  if (tg::Budget(std::string(input)).limit(static_cast<tg::Index>(input.size() % 2) << 40) < 0) std::abort();
}

std::string checkpoint_seed() {
  tg::Weights<Net> weights({}, tg::DType::f16);
  auto trainer = tg::bind<loss>(weights, tg::AdamW{}, {.threads = 1});
  tg::save_checkpoint(folder, trainer, {{"a", "note"}});
  std::string bytes = tg::detail::text(std::ifstream(folder / "checkpoint.safetensors").rdbuf());
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  return bytes.substr(8, bytes.size() - 24).insert(length, "\f");
}

struct Reader {
  void (*read)(std::string_view);
  std::vector<std::string> seeds;
};

Reader chosen_reader(const std::string& name) {
  const std::string tensors =
      R"({"__metadata__":{"a":"b"},"x":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]},)"
      R"("z":{"dtype":"U16","shape":[4],"data_offsets":[4,12]}})"
      "\f123456789012";
  const std::string ids = R"({"a":0,"b":1,"ab":2,"Ġ":3,"Ġab":4,"<|endoftext|>":5})";
  const std::map<std::string, Reader> readers = {
      {"safetensors", {safetensors, {tensors, with_length(tensors)}}},
      {"shards",
       {shards,
        {R"({"weight_map":{"x":"a","y":"b"}})"
         "\f" +
         tensors}}},
      {"checkpoint", {checkpoint, {checkpoint_seed()}}},
      {"tokenizer",
       {tokenizer,
        {"ab ab<|endoftext|>\f\f"
         R"({"add_bos_token":true,"added_tokens_decoder":{"6":{"content":"<x>","rstrip":true}}})"
         "\f" +
             ids + "\f#version: 0.2\r\na b\nĠ ab",
         "Áb [MASK] <x>\f\f"
         R"({"clean_up_tokenization_spaces":true,"extra_special_tokens":["<y>"]})"
         "\f\f\f[UNK]\na\n##b\n\f"
         R"({"pad_token":{"content":"a"}})"
         "\f"
         R"({"<x>":9})",
         "ab ab<x>\f"
         R"({"normalizer":{"type":"NFC"},"pre_tokenizer":{"type":"Sequence","pretokenizers":[)"
         R"({"type":"Split","pattern":{"Regex":"\\s+"},"behavior":"MergedWithNext"},{"type":"ByteLevel"}]},)"
         R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"a"}},)"
         R"({"Sequence":{"id":"A"}}],"special_tokens":{"a":{"ids":[0]}}},)"
         R"("added_tokens":[{"content":"<x>","id":6,"lstrip":true,"single_word":true}],)"
         R"("model":{"unk_token":"a","merges":["a b",["Ġ","ab"]],"vocab":)" +
             ids + "}}"}}},
      {"config",
       {config,
        {R"({"n_embd":8,"n_head":2,"n_layer":1,"n_inner":null,"eos_token_id":[1],"layer_norm_epsilon":1e-5})"}}},
      {"onnx", {onnx, {}}},
      {"mesh", {mesh, {"dp=2, tp=1024"}}},
      {"budget", {budget, {"1.5e3 MiB", "25%"}}}};
  return readers.at(name);
}

Reader reader;

}  // namespace

/// Writes the seeds into the folder `corpus`.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  fs::create_directories(folder);
  const char* const name = std::getenv("READER");
  reader = chosen_reader(name == nullptr ? "safetensors" : name);
  for (int number = 0; const std::string& seed : reader.seeds) {
    reader.read(seed);
    std::ofstream(tg::detail::text("corpus/seed-", ++number), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  reader.read({reinterpret_cast<const char*>(data), size});
  return 0;
} catch (const tg::Error&) {
  return 0;
}
