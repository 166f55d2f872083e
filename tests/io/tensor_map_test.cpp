// Files with names and shapes of their own.
#include <tgraph/io/tensor_saver.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Part {
  BOOST_HANA_DEFINE_STRUCT(Part, (Value<f32, Row, Depth, Column>, weight));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (tg::Stacked<Layer, Part>, blocks), (Value<f32, Column>, gain));
};

constexpr Value<f32> total(Net w) {
  return tg::repeat(w.blocks, tg::sum(w.gain), [](Part part, Value<f32> x) {
    return x + tg::sum(tg::shard_tensor<Line, S<Depth>>(part.weight));
  });
}

struct Mapped {
  Mapped() {
    for (const std::string& name : weights.names()) weights.at(name).randomize(1, 1);
  }

  const tg::Sizes sizes = {tg::size<Layer>(2), tg::size<Row>(2), tg::size<Depth>(3), tg::size<Column>(4)};
  tg::TensorMap map{
      "net.", {{"net.blocks.{}.weight", {2, 1}}, {.name = "scale", .parameter = "gain"}, {"net.absent"}}};
  tg::Weights<Net> weights{sizes};
  tg::test::ScratchFolder folder;
  const std::filesystem::path path = folder / "model.safetensors";
};

TEST_CASE_METHOD(Mapped, "a map gives each layer a tensor, which ranks load and save in pieces") {
  tg::save_weights(weights, path, map);
  const tg::SafetensorsFile file(path);
  CHECK(file.names() == std::vector<std::string>{"net.blocks.0.weight", "net.blocks.1.weight", "scale"});
  CHECK(file.shape("net.blocks.1.weight") == std::vector<Index>{6, 4});
  std::vector<f32> stored(24);
  file.read<f32>("net.blocks.1.weight", stored);
  CHECK(stored == weights.at("blocks.weight")[1].values());
  on_ranks("x=2", sizes, [&](const tg::Options& options, int /*rank*/) {
    auto own = tg::weights_for<total>(options);
    tg::load_weights(own, path, map);
    tg::save_weights(own, path, map, {.shard_bytes = 100}, options.communicator);
    return 0;
  });
  CHECK(folder.contents().size() == 4);
  tg::Weights<Net> again(sizes);
  tg::load_weights(again, tg::SafetensorsFile::path_in(folder.path()), map);
  for (const std::string& name : weights.names()) CHECK(again.at(name).values() == weights.at(name).values());
}

TEST_CASE_METHOD(Mapped, "a file or a map that does not fit is refused before any weight changes") {
  tg::save_weights(weights, path, map);
  tg::Weights<Net> zeros(sizes);
  const auto load_with = [&](const tg::StoredTensor& last) {
    map.tensors[1] = last;
    tg::load_weights(zeros, path, map);
  };
  CHECK_ERROR(load_with({.name = "scale", .dims = {1, 0}, .parameter = "gain"}),
              "scale has shape [4], but config.json implies [4,1]");
  CHECK_ERROR(load_with({.name = "scale", .dims = {2}, .parameter = "gain"}), "do not add up");
  CHECK_ERROR(load_with({"gain"}), "it has no tensor 'gain'");
  CHECK_ERROR(load_with({"scale"}), "no tensor for the parameter gain");
  CHECK(zeros.at("blocks.weight").values() == std::vector<f32>(48));
}

}  // namespace
