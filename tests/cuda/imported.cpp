// An imported ONNX model on a device against the CPU. It is apart from the other cases, as it needs protobuf.
#include <fstream>
#include <tgraph/io/onnx.hpp>

#include "devices.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace {

using namespace typed;

std::string varint(std::size_t value) {
  return value < 128 ? std::string(1, static_cast<char>(value))
                     : static_cast<char>(value % 128 + 128) + varint(value / 128);
}
std::string number(std::size_t field, std::size_t value) { return varint(8 * field) + varint(value); }
std::string part(std::size_t field, const std::string& bytes) {
  return varint(8 * field + 2) + varint(bytes.size()) + bytes;
}

std::string node(const char* output, const char* kind, std::initializer_list<const char*> inputs) {
  std::string bytes;
  for (const char* input : inputs) bytes += part(1, input);
  return part(1, bytes + part(2, output) + part(4, kind));
}

template <class T>
std::string initializer(const char* name, std::initializer_list<std::size_t> sizes, std::span<T> values) {
  std::string bytes;
  for (const std::size_t size : sizes) bytes += number(1, size);
  return part(5, bytes + number(2, std::floating_point<T> ? 1 : 7) + part(8, name) +
                     part(9, {reinterpret_cast<const char*>(values.data()), values.size_bytes()}));
}

/// From x of [4, 6] to y of [4, 3]. It has weights, a constant, and a size that is read at bind.
std::string model_file() {
  auto matrix = sample<f32, Row, Column>({6, 5});
  auto bias = sample<f32, Column>({5}, 1);
  std::vector<i64> order = {4, 0, 2, 1, 3}, kept = {3};
  const std::string shape = part(1, number(1, 4)) + part(1, number(1, 6));
  const std::string graph =
      node("biases", "Gather", {"bias", "order"}) + node("sums", "Gemm", {"x", "matrix", "biases"}) +
      node("odds", "Softmax", {"sums"}) +
      part(1, part(1, "odds") + part(1, "kept") + part(2, "y") + part(2, "places") + part(4, "TopK")) +
      initializer("matrix", {6, 5}, matrix.values()) + initializer("bias", {5}, bias.values()) +
      initializer("order", {5}, std::span(order)) + initializer("kept", {1}, std::span(kept)) +
      part(11, part(1, "x") + part(2, part(1, number(1, 1) + part(2, shape)))) + part(12, part(1, "y"));
  return number(1, 10) + part(7, graph) + part(8, number(2, 18));
}

DEVICE_CASE(imported, "an imported model runs, trains and is saved as on the CPU") {
  const tg::test::ScratchFolder folder;
  std::ofstream(folder.path() / "model.onnx", std::ios::binary) << model_file();
  const tg::OnnxModel file(folder.path() / "model.onnx");
  const auto x = sample<f32, Row, Column>({4, 6}, 2);
  const std::vector<i64> classes = {0, 2, 1, 1};
  const tg::AnyView input({4, 6}, x.values()), labels({4}, std::span(classes));
  const auto on = [&](const tg::Options& options) {
    Numbers all;
    const tg::AnyLoss loss = file.loss(tg::OnnxLoss::cross_entropy, tg::Sgd{.lr = 0.5});
    tg::AnyTrainer trainer = loss.bind(loss.weights(options), options);
    for (int step = 0; step < 3; ++step) all.push_back(trainer.step({input, labels}).loss);
    file.save(folder.path() / "tuned.onnx", trainer);
    const tg::AnyModel model = tg::OnnxModel(folder.path() / "tuned.onnx").model();
    tg::AnyProgram program = model.bind(model.weights(options), options);
    std::ranges::copy(program({input})[0].values(), std::back_inserter(all));
    return all;
  };
  CHECK_THAT(on({.accelerator = device.open()}), Near(on({}), 2e-6));
}

}  // namespace
