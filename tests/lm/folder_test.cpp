// Saved model folders: what they hold, and what a failed save leaves.
#include <tgraph/lm/destination.hpp>
#include "support/files.hpp"

using tgraph::lm::Destination, tgraph::lm::read_config;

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
    return {to, read_config(source.path()), false, {.overwrite = true}};
  }
  void save(const std::filesystem::path& to) const {
    Destination folder = claim(to);
    const bool is_saved = try_save(folder);  // outside of REQUIRE, which would catch an error
    REQUIRE(is_saved);
  }
  [[nodiscard]] bool try_save(Destination& folder) const {
    tgraph::detail::StagedFiles files;
    folder.stage(files, [&](const std::filesystem::path& in) {
      tgraph::detail::stage_safetensors(files, in / "model.safetensors", weights, {{"format", "pt"}});
      return std::set<std::string>{"model.safetensors"};
    });
    return folder.commit(files);
  }

  ScratchFolder source;
  ScratchFolder destination;
  tgraph::SafetensorsWriter weights;
};

TEST_CASE_METHOD(Saving, "folder: a save replaces an older model and keeps other files") {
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

TEST_CASE_METHOD(Saving, "folder: the destination may be new, or the source") {
  save(destination / "a/b/");
  CHECK(tgraph::SafetensorsFile(destination / "a/b/model.safetensors").contains("w"));
  save(source.path());
  CHECK(source.contents().at("merges.txt") == "merges");
  CHECK(read_config(source.path()).layers == 3);
}

TEST_CASE_METHOD(Saving, "folder: a save that fails after the weights changes nothing") {
  for (const char* name : {"model.safetensors", "config.json", "tokenizer.json"})
    destination.write(name, "old");
  const auto before = destination.contents();
  CHECK_THAT(tgraph::test::error_on_full_disk(1000, [&] { save(destination.path()); }),
             Catch::Matchers::ContainsSubstring("vocab.json"));
  CHECK(destination.contents() == before);
}

TEST_CASE_METHOD(Saving, "folder: what someone does to it in the middle of a save loses nothing") {
  namespace fs = std::filesystem;
  const fs::path saved = destination / "saved";
  std::function<void()> meddle;
  weights.add_lazily<float>("x", {1}, [&] {
    std::exchange(meddle, [] {})();
    return std::vector{3.0F};
  });
  const auto move = [&] { fs::rename(saved, destination / "moved"); };
  std::string theirs, ours = "saved-rescued";
  SECTION("weights are written into it") {
    theirs = "saved/model.safetensors";
    meddle = [&] { destination.write(theirs, "theirs"); };
  }
  SECTION("another model takes its place") {
    theirs = "saved/config.json";
    meddle = [&] { move(), fs::create_directory(saved), destination.write(theirs, "theirs"); };
  }
  SECTION("a file takes its place") {
    theirs = "saved";
    meddle = [&] { move(), destination.write(theirs, "theirs"); };
  }
  SECTION("it is moved away") {
    ours = "saved";
    meddle = move;
  }
  SECTION("a tokenizer is written into it") {
    ours = "saved";
    theirs = "saved/vocab.json";
    meddle = [&] { destination.write(theirs, "theirs"); };
  }
  {
    Destination folder = claim(saved);
    CHECK_FALSE(try_save(folder));
    CHECK(try_save(folder));
    CHECK(tgraph::test::error_of([&] { folder.check_is_as_asked(); }).empty() == (ours == "saved"));
  }
  if (!theirs.empty()) CHECK(tgraph::read_file(destination / theirs) == "theirs");
  CHECK(tgraph::SafetensorsFile(destination / ours / "model.safetensors").contains("x"));
  CHECK(read_config(destination / ours).layers == 3);
}

TEST_CASE_METHOD(Saving, "folder: a file that takes the name of a new folder outlasts the command") {
  {
    const Destination folder = claim(destination / "saved");
    std::filesystem::remove_all(destination / "saved");
    destination.write("saved", "theirs");
  }
  CHECK(destination.contents().at("saved") == "theirs");
}

TEST_CASE_METHOD(Saving, "folder: an unusable destination is found without a save") {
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
