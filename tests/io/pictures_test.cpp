// What a bound program shows of itself, and its sharded weights in a file.
#include <tgraph/io/pictures.hpp>
#include <tgraph/io/trace.hpp>
#include <tgraph/io/weights.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Odd : tg::Dim<"a<\"&\\N"> {};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Odd, Column>, w));
};

constexpr Value<f32, Row> energy(Net net, Value<f32, Row, Odd> x) {
  net.w = tg::shard_tensor<Line, S<Column>>(net.w);
  return tg::sum<Column>(tg::exp(tg::contract<Odd>(x, net.w)));
}

const tg::Sizes sizes = {tg::size<Row>(4096), tg::size<Odd>(2), tg::size<Column>(64)};

TEST_CASE("pictures show placements, collectives and loops, and a user's text stays text") {
  const auto pictures = on_ranks("x=2", sizes, [](tg::Options options, int /*rank*/) {
    options.budget = tg::Budget("64KiB");
    const auto program = tg::bind<energy>(tg::weights_for<energy>(options), options);
    return std::pair(tg::to_dot(program), tg::memory_svg(program));
  });
  const auto& [dot, svg] = pictures[0];
  for (const char* part : {"all_reduce over x", "column/x", "partial over x", "subgraph cluster",
                           ", in chunks of", "a&#60;&#34;&#38;&#92;N"})
    CHECK_THAT(dot, ContainsSubstring(part));
  CHECK(std::ranges::count(dot, '<') == std::ranges::count(dot, '>') - std::ranges::count(dot, '-'));
  CHECK_THAT(svg, ContainsSubstring("(contract, pictures_test.cpp:") && ContainsSubstring("</svg>") &&
                      !ContainsSubstring("nan"));
}

TEST_CASE("a profile has the calls of all ranks and lanes between its start and its stop") {
  const auto profiles = on_ranks("x=2", sizes, [](tg::Options options, int /*rank*/) {
    options.threads = 2;
    auto program = tg::bind<energy>(tg::weights_for<energy>(options), options);
    const Tensor<f32, Row, Odd> x({4096, 2});
    program(x);
    program.start_profile();
    for (int run = 0; run < 3; ++run) program(x);
    const tg::Profile profile = program.stop_profile();
    program(x);
    return program.stop_profile().events.empty() ? profile : tg::Profile{};
  });
  CHECK(profiles[0].summary == profiles[1].summary);
  CHECK_THAT(profiles[0].summary,
             ContainsSubstring("= contract : f32[row/chunk, column/x]  pictures_test.cpp:"));
  std::map<int, int> reductions;
  std::set<std::string> tracks;
  const auto trace = nlohmann::json::parse(tg::trace_json(profiles[1]));
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("ph") == "M") tracks.insert(event.at("args").at("name").get<std::string>());
    if (event.at("name") == "all_reduce") ++reductions[event.at("pid").get<int>()];
  }
  CHECK(reductions == std::map<int, int>{{1, 3}, {2, 3}});
  for (const char* track : {"rank 0", "rank 1", "kernels"}) CHECK(tracks.contains(track));
  CHECK((tracks.contains("tiles, lane 1") || tracks.contains("tiles, lane 2")));
}

TEST_CASE("sharded 16-bit weights are saved whole, and a failure reaches every rank") {
  const tg::test::ScratchFolder folder;
  const auto errors = on_ranks("x=3", sizes, [&](tg::Options options, int /*rank*/) {
    options.dtype = tg::DType::bf16;
    auto weights = tg::weights_for<energy>(options);
    weights.randomize(1, 1);
    tg::save_weights(weights, folder / "net", *options.communicator);
    return tg::test::error_of(
        [&] { tg::save_weights(weights, folder / "absent/net", *options.communicator); });
  });
  for (const std::string& error : errors) CHECK_THAT(error, ContainsSubstring("No such file"));
  const tg::SafetensorsFile file(folder / "net");
  CHECK(file.dtype("w") == "BF16");
  tg::Weights<Net> loaded(sizes), expected(sizes, tg::DType::bf16);
  tg::load_weights(loaded, file);
  expected.randomize(1, 1);
  CHECK(loaded.at("w").values() == expected.at("w").values());
}

}  // namespace
