// Saved model folders: what they hold, and what a failed save leaves.
#include <gpt/destination.hpp>
#include "support/files.hpp"

using namespace gpt;

namespace {

using tgraph::test::ScratchFolder;

struct Saving {
  Saving() {
    source.write("config.json", "\xEF\xBB\xBF{\"n_layer\": 3, \"torch_dtype\": \"float16\"}");
    source.write("vocab.json", std::string(2000, 'v'));
    source.write("merges.txt", "merges");
    weights.add<float>("w", {1}, std::vector{2.0F});
  }
  [[nodiscard]] Destination claim(const std::filesystem::path& to) const {
    Flags flags;
    flags.model = source.path().string();
    flags.save = to.string();
    flags.overwrite = true;
    return {flags, read_config(source.path())};
  }
  void save(const std::filesystem::path& to) const {
    Destination folder = claim(to);
    tgraph::detail::StagedFiles files;
    folder.stage(files, weights);
    folder.commit(files);
  }

  ScratchFolder source;
  ScratchFolder destination;
  tgraph::SafetensorsWriter weights;
};

TEST_CASE_METHOD(Saving, "folder: a save replaces an older model and keeps other files", "[gpt]") {
  destination.write("tokenizer.json", "stale");
  destination.write("notes.txt", "mine");
  save(destination.path());

  const auto files = destination.contents();
  CHECK(files.size() == 5);
  CHECK(files.at("notes.txt") == "mine");
  CHECK(files.at("merges.txt") == "merges");
  CHECK(files.at("vocab.json").size() == 2000);
  CHECK_THAT(files.at("model.safetensors"), Catch::Matchers::ContainsSubstring(R"("format":"pt")"));
  CHECK(nlohmann::json::parse(files.at("config.json")) ==
        nlohmann::json::parse(R"({"n_layer": 3, "model_type": "gpt2", "architectures": ["GPT2LMHeadModel"],
                                  "dtype": "float32", "torch_dtype": "float32"})"));
}

TEST_CASE_METHOD(Saving, "folder: the destination may be new, or the source", "[gpt]") {
  save(destination / "a/b/");
  CHECK(tgraph::SafetensorsFile(destination / "a/b/model.safetensors").contains("w"));
  save(source.path());
  CHECK(source.contents().at("merges.txt") == "merges");
  CHECK(read_config(source.path()).layers == 3);
}

TEST_CASE_METHOD(Saving, "folder: a save that fails after the weights changes nothing", "[gpt]") {
  for (const char* name : {"model.safetensors", "config.json", "tokenizer.json"})
    destination.write(name, "old");
  const auto before = destination.contents();
  CHECK_THAT(tgraph::test::error_on_full_disk(1000, [&] { save(destination.path()); }),
             Catch::Matchers::ContainsSubstring("vocab.json"));
  CHECK(destination.contents() == before);
}

TEST_CASE_METHOD(Saving, "folder: an unusable destination is found without a save", "[gpt]") {
  static_cast<void>(claim(destination.path()));
  static_cast<void>(claim(destination / "new/deeper"));
  CHECK(std::filesystem::is_empty(destination.path()));

  CHECK_ERROR(claim(""), "empty name");
  CHECK_ERROR(claim(source / "merges.txt"), "is not a folder");
  CHECK_ERROR(claim(source / "merges.txt/below"), "is not a folder");
  CHECK_ERROR(save(source / "merges.txt/below"), "cannot save to");
  std::filesystem::create_directory(destination / "config.json");
  CHECK_ERROR(claim(destination.path()), "config.json: it is a folder");
}

}  // namespace
