// Safetensors files: round trips, conversions, damaged files and failed saves.
#include <array>
#include <cmath>
#include <future>
#include <numeric>
#include <tgraph/io/safetensors.hpp>
#include "support/files.hpp"

using namespace tgraph;
using namespace tgraph::test;

namespace {

using Catch::Matchers::ContainsSubstring;

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string image(const std::string& header, const std::string& data) {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

/// A file with one vector, "x", made without the writer.
template <class Stored>
SafetensorsFile vector_file(std::string_view dtype, const std::vector<Stored>& values) {
  const ScratchFolder folder;
  folder.write("f", image(detail::text(R"({"x":{"dtype":")", dtype, R"(","shape":[)", values.size(),
                                       R"(],"data_offsets":[0,)", values.size() * sizeof(Stored), "]}}"),
                          bytes_of(values)));
  return SafetensorsFile(folder / "f");
}

template <class T>
std::vector<T> read(const SafetensorsFile& file, std::string_view name, std::size_t count, Index first = 0) {
  std::vector<T> values(count);
  file.read<T>(name, values, first);
  return values;
}

TEST_CASE("safetensors: every element type survives a round trip", "[io]") {
  const ScratchFolder folder;
  SafetensorsWriter writer;
  writer.add<bool>("a mask", {3}, std::array{true, false, true});
  writer.add<f32>("matrix", {2, 2}, std::vector<f32>{1, 2, 3, 4});
  writer.add<f64>("scalar", {}, std::vector{0.1});
  writer.add<i32>("empty", {0, 5}, {});
  writer.add<i64>("ids", {2}, std::vector<i64>{-100, i64{1} << 40});
  writer.save(folder / "f", {{"format", "pt"}});

  const SafetensorsFile file(folder / "f");
  CHECK(file.names() == std::vector<std::string>{"a mask", "empty", "ids", "matrix", "scalar"});
  CHECK(file.contains("ids"));
  CHECK_FALSE(file.contains("__metadata__"));
  CHECK(file.shape("empty") == std::vector<Index>{0, 5});
  CHECK(file.shape("scalar").empty());
  CHECK(read<f32>(file, "matrix", 4) == std::vector<f32>{1, 2, 3, 4});
  CHECK(read<f32>(file, "matrix", 2, 1) == std::vector<f32>{2, 3});
  CHECK(read<f64>(file, "scalar", 1) == std::vector{0.1});
  CHECK(read<i32>(file, "empty", 0).empty());
  CHECK(read<i64>(file, "ids", 2) == std::vector<i64>{-100, i64{1} << 40});
  std::array<bool, 3> mask{};
  file.read<bool>("a mask", mask);
  CHECK(mask == std::array{true, false, true});

  const auto files = folder.contents();
  REQUIRE(files.size() == 1);
  CHECK(files.at("f")[0] % 8 == 0);
  CHECK_THAT(files.at("f"), ContainsSubstring(R"("__metadata__":{"format":"pt"})"));
}

TEST_CASE("safetensors: floating types convert", "[io]") {
  const auto halves = vector_file<std::uint16_t>("F16", {0x3C00, 0xC100, 0x7BFF, 1, 0x400, 0xFC00, 0x7E00});
  CHECK(read<f32>(halves, "x", 6) == std::vector<f32>{1, -2.5F, 65504, 0x1p-24F, 0x1p-14F, -INFINITY});
  CHECK(std::isnan(read<f64>(halves, "x", 1, 6)[0]));
  CHECK(read<f64>(vector_file<std::uint16_t>("BF16", {0x3F80, 0xC049}), "x", 2) ==
        std::vector{1.0, -3.140625});
  CHECK(read<f32>(vector_file<f64>("F64", {0.1}), "x", 1) == std::vector{0.1F});
}

TEST_CASE("safetensors: integers convert if they fit", "[io]") {
  CHECK(read<i64>(vector_file<std::int8_t>("I8", {-128, 5}), "x", 2) == std::vector<i64>{-128, 5});
  CHECK(read<i32>(vector_file<std::uint16_t>("U16", {65535}), "x", 1) == std::vector<i32>{65535});
  CHECK_ERROR(read<i32>(vector_file<i64>("I64", {i64{1} << 31}), "x", 1),
              "2147483648, which does not fit in i32");
  CHECK_ERROR(read<i64>(vector_file<std::uint64_t>("U64", {~std::uint64_t{0}}), "x", 1),
              "does not fit in i64");
}

TEST_CASE("safetensors: a bad read names the tensor", "[io]") {
  const auto file = vector_file<f32>("F32", {1, 2});
  CHECK_ERROR(file.shape("y"), "no tensor 'y'");
  CHECK_ERROR(read<f32>(file, "x", 2, 1), "'x' has 2 elements");
  CHECK_ERROR(read<f32>(file, "x", 1, -1), "'x' has 2 elements");
  CHECK_ERROR(read<i64>(file, "x", 1), "'x' holds F32, which does not convert to i64");

  const auto exotic = vector_file<std::uint8_t>("F8_E4M3", {1, 2});
  CHECK(exotic.shape("x") == std::vector<Index>{2});
  CHECK_ERROR(read<f32>(exotic, "x", 1), "holds F8_E4M3");
}

TEST_CASE("safetensors: threads read long converted ranges at once", "[io]") {
  std::vector<i32> values(100'000);
  std::iota(values.begin(), values.end(), 0);
  const auto file = vector_file("I32", values);
  std::map<Index, std::future<std::vector<i64>>> reads;
  for (const Index first : {0, 1, 777, 50'000}) {
    reads[first] = std::async(std::launch::async, [&, first] { return read<i64>(file, "x", 50'000, first); });
  }
  for (auto& [first, result] : reads) {
    CHECK(
        std::ranges::equal(result.get(), std::span(values).subspan(static_cast<std::size_t>(first), 50'000)));
  }
}

TEST_CASE("safetensors: a damaged file is refused with its name and the cause", "[io]") {
  const ScratchFolder folder;
  const auto tensor = [](std::string_view shape, std::string_view offsets, std::string_view dtype = "F32") {
    return detail::text(R"({"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets, "}");
  };
  const auto only = [](const std::string& entry) { return image(R"({"x":)" + entry + "}", "12345678"); };
  const std::pair<std::string, std::string> cases[] = {
      {"version https://git-lfs", "not a safetensors file"},
      {bytes_of<std::uint64_t>({99'000'000}), "truncated"},
      {image("{", ""), "not a JSON object"},
      {image("[]", ""), "not a JSON object"},
      {image(std::string(100'000, '['), ""), "nests more than 64 deep"},
      {only(tensor(detail::shape_text(std::vector<Index>(65, 1)), "[0,8]", "F64")),
       "has 65 numbers in \"shape\""},
      {only("3"), "has no dtype"},
      {only(tensor("[-2]", "[0,8]")), "\"shape\""},
      {only(tensor("[2.0]", "[0,8]")), "\"shape\""},
      {only(tensor("[2]", "[0,18446744073709551615]")), "\"data_offsets\""},
      {only(tensor("[2]", "[8,0]")), "not a beginning and an end"},
      {only(tensor("[2]", "[8]")), "not a beginning and an end"},
      {only(tensor("[3]", "[0,8]")), "does not match F32 of shape [3]"},
      {only(tensor("[1000000000000]", "[0,8]", "F4")), "does not match"},
      {only(tensor("[4294967296,4294967296]", "[0,0]")), "overflows"},
      {only(tensor("[1000000000000]", "[0,4000000000000]")), "truncated"},
      {only(tensor("[1]", "[0,4]")), "trailing bytes"},
      {only(tensor("[1]", "[4,8]")), "follows a gap"},
      {only(tensor("[2]", "[0,8]") + R"(,"y":)" + tensor("[1]", "[4,8]")), "overlaps"},
  };
  for (const auto& [content, cause] : cases) {
    folder.write("bad.safetensors", content);
    CHECK_THAT(error_of([&] { return SafetensorsFile(folder / "bad.safetensors"); }),
               ContainsSubstring("bad.safetensors") && ContainsSubstring(cause));
  }
  const std::string whole = only(tensor("[2]", "[0,8]"));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    folder.write("cut", whole.substr(0, size));
    CHECK_ERROR(SafetensorsFile(folder / "cut"), "truncated");
  }
  CHECK_ERROR(SafetensorsFile(folder / "absent"), "absent: No such file");
  CHECK_ERROR(SafetensorsFile(folder.path()), "not a regular file");
}

TEST_CASE("safetensors: 16-bit tensors are written as they are, and read as any floating type", "[io]") {
  const ScratchFolder folder;
  SafetensorsWriter writer;
  writer.add<bool>("a", {1}, std::array{true});
  writer.add<bf16>("b", {1}, std::array{bf16(1.5F)});
  writer.add<f16>("c", {1}, std::array{f16(1 + 0x1p-10F)});
  writer.save(folder / "f");
  CHECK(folder.contents().at("f").ends_with("\xC0\x3F\x01\x3C\x01"));
  const SafetensorsFile file(folder / "f");
  CHECK((file.dtype("b") == "BF16" && file.dtype("c") == "F16"));
  CHECK(read<f16>(file, "b", 1)[0] == 1.5F);
  CHECK(read<bf16>(file, "c", 1)[0] == 1.0F);
  CHECK_ERROR(read<f16>(file, "a", 1), "does not convert to f16");
}

TEST_CASE("safetensors: an index joins the shards beside it", "[io]") {
  const ScratchFolder folder;
  for (const auto& [shard, name] : {std::pair("one", "y"), {"two", "x"}, {"again", "x"}}) {
    SafetensorsWriter writer;
    writer.add<i32>(name, {1}, std::array<i32, 1>{name[0]});
    writer.save(folder / shard);
  }
  const auto open = [&](const std::string& map) {
    folder.write("model.safetensors.index.json", "\xEF\xBB\xBF{\r\n\"weight_map\": " + map + "}");
    return SafetensorsFile(SafetensorsFile::path_in(folder.path()));
  };
  const SafetensorsFile file = open(R"({"y": "one", "x": "two"})");
  CHECK(file.names() == std::vector<std::string>{"x", "y"});
  CHECK((read<i32>(file, "x", 1)[0] == 'x' && read<i32>(file, "y", 1)[0] == 'y'));
  CHECK_ERROR(file.shape("z"), "index.json: it has no tensor 'z'");
  CHECK_ERROR(open("{}"), "has no weight_map");
  CHECK_ERROR(open(R"({"x": "one"})"), "lists tensor 'x' in one, which lacks it");
  CHECK_ERROR(open(R"({"x": "three"})"), "three: No such file");
  CHECK_ERROR(open(R"({"x": "../two"})"), "not the name of a file beside it");
  CHECK_ERROR(open(R"({"x": "two", "z": "again"})"), "another shard has its tensor 'x' too");
  folder.write("model.safetensors", "");
  CHECK(SafetensorsFile::path_in(folder.path()) == folder / "model.safetensors");
}

TEST_CASE("json: a text past the limits is refused before a tree is built", "[io]") {
  using detail::JsonLimits;
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  CHECK(JsonLimits::fault_of("[" + nested(63) + "," + nested(63) + "]").empty());
  CHECK(JsonLimits::fault_of(nested(65)) == "it nests more than 64 deep");
  CHECK(JsonLimits::fault_of("\xFF\xFE{") == "it is UTF-16; save it as UTF-8");
  CHECK(JsonLimits::fault_of('"' + std::string(100'000, 'a')).size() <= 300);
  std::string zeros(2 * JsonLimits::most_values + 2, ',');
  for (std::size_t i = 1; i < zeros.size(); i += 2) zeros[i] = '0';
  CHECK_THAT(JsonLimits::fault_of(zeros.replace(0, 1, "[")), ContainsSubstring("more than 8388608 values"));
}

TEST_CASE("safetensors: the writer refuses what could not be read back", "[io]") {
  const ScratchFolder folder;
  const std::vector<f32> values(2);
  SafetensorsWriter writer;
  writer.add<f32>("x", {2}, values);
  CHECK_ERROR(writer.add<f32>("x", {2}, values), "'x' is taken");
  CHECK_ERROR(writer.add<f32>("__metadata__", {2}, values), "is taken");
  CHECK_ERROR(writer.add<f32>("y", {3}, values), "shape [3] but 2 values");
  CHECK_ERROR(writer.add<f32>("y", {-1, -2}, values), "shape [-1,-2]");
  CHECK_ERROR(writer.save(folder / "f", {{"note", "\xFF"}}), "not UTF-8");
  CHECK(folder.contents().empty());
}

TEST_CASE("safetensors: a failed save leaves the old file whole", "[io]") {
  const ScratchFolder folder;
  folder.write("f", "old");
  SafetensorsWriter writer;
  writer.add<f32>("x", {1000}, std::vector<f32>(1000));
  CHECK_THAT(error_on_full_disk(1000, [&] { writer.save(folder / "f"); }),
             ContainsSubstring("cannot write " + (folder / "f").string()));
  CHECK_ERROR(writer.save(folder / "absent/f"), "No such file");
  CHECK(folder.contents() == detail::Metadata{{"f", "old"}});
}

}  // namespace
