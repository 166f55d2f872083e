// Gathers the inputs, runs the network on each rank, and prints the likeliest classes.
#include "run.hpp"
#include <common/error.hpp>

#include <chrono>
#include <common/files.hpp>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "folder.hpp"
#include "model.hpp"

namespace resnet {
namespace {

using namespace model;
using common::fail;
using tg::size;

/// Image files go through the network this many at a time.
constexpr Index most_images = 16;

void check_outputs(const Flags& flags) {
  common::Claims claims;
  for (const char* name : {"config.json", "model.safetensors"})
    claims.keep("--model", std::filesystem::path(flags.model) / name);
  for (const std::string& image : flags.images) claims.keep("the images", image);
  if (flags.pixels) claims.keep("--pixels", *flags.pixels);
  if (flags.labels) claims.keep("--labels", *flags.labels);
  for (const auto& [flag, path] : {std::pair("--logits", flags.logits), std::pair("--plan", flags.plan),
                                   std::pair("--log", flags.log)}) {
    if (!path) continue;
    claims.overwrite(flag, *path);
    // In `--logits *.jpg` the first image is no input, but was meant as one.
    if (is_image(*path)) fail(flag, " ", *path, " would overwrite an image.");
  }
}

Stored read_inputs(const Flags& flags, const Preprocessing& how) {
  if (flags.pixels) return read_pixels(*flags.pixels);
  const auto each = static_cast<std::size_t>(3 * how.height * how.width);
  Stored pixels{{std::ssize(flags.images), 3, how.height, how.width},
                std::vector<float>(flags.images.size() * each)};
  for (std::size_t i = 0; i < flags.images.size(); ++i)
    read_image(flags.images[i], how, std::span(pixels.values).subspan(i * each, each));
  return pixels;
}

/// One rank's part. Every rank gets all the logits.
Stored classify(const Flags& flags, const Folder& folder, const Stored& pixels, tg::Communicator& ranks) {
  const Index count = pixels.shape[0], height = pixels.shape[2], width = pixels.shape[3];
  const Index batch = flags.pixels ? count : std::min(count, most_images);
  const tg::Options options{.sizes = {size<Batch>(batch), size<Pixels::Height>(height),
                                      size<Pixels::Width>(width), size<Class>(folder.classes)},
                            .budget = flags.budget ? tg::Budget(*flags.budget) : tg::Budget(),
                            .mesh = tg::MeshShape(flags.mesh),
                            .communicator = &ranks};
  auto weights = tg::weights_for<logits>(options);
  for (const auto& [name, stored] : folder.weights) {
    if (weights.at(name).sizes() != stored.shape)
      fail(flags.model, ": the shape of ", name, " is not that of ResNet-18.");
    weights.at(name).assign(stored.values);
  }
  auto program = tg::bind<logits>(weights, options);
  const bool speaks = ranks.rank() == 0;
  if (speaks && flags.plan) common::write_plan(*flags.plan, program.plan());
  if (speaks && (flags.budget || ranks.size() > 1)) std::cout << program.plan().summary << std::flush;

  std::ostringstream log;
  Stored found{{count, folder.classes}, {}};
  for (Index step = 1; step <= flags.repeat; ++step) {
    const auto start = std::chrono::steady_clock::now();
    found.values.clear();
    for (Index first = 0, each = 3 * height * width; first < count; first += batch) {
      const Index images = std::min(batch, count - first);
      const std::span<const f32> values(pixels.values.data() + first * each,
                                        static_cast<std::size_t>(images * each));
      std::ranges::copy(program({{images, 3, height, width}, values}).values(),
                        std::back_inserter(found.values));
    }
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    log << R"({"step": )" << step << R"(, "ms": )" << time.count() << "}\n";
  }
  if (speaks && flags.log) common::write_file(*flags.log, log.str());
  return found;
}

void print_likeliest(std::span<const float> row, const std::vector<std::string>& labels) {
  std::vector<std::size_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(-row[i], i); });
  const auto weight = [&](std::size_t i) { return std::exp(double{row[i]} - row[order[0]]); };
  const double total = std::transform_reduce(order.begin(), order.end(), 0.0, std::plus{}, weight);
  for (const std::size_t i : std::span(order).first(std::min<std::size_t>(5, order.size()))) {
    std::cout << std::fixed << std::setprecision(2) << std::setw(8) << 100 * weight(i) / total << "%  class "
              << i << (labels.empty() || labels[i].empty() ? "" : "  " + labels[i]) << '\n';
  }
}

}  // namespace

void run(const Flags& flags) {
  check_outputs(flags);
  const Folder folder = read_folder(flags.model);
  const auto classes = static_cast<std::size_t>(folder.classes);
  const auto labels =
      flags.labels ? read_labels(*flags.labels, folder.classes)
                   : labels_in_config(std::filesystem::path(flags.model) / "config.json", folder.classes);
  const Stored pixels = read_inputs(flags, folder.preprocessing);
  Stored found;
  tg::run_ranks(static_cast<int>(tg::MeshShape(flags.mesh).ranks()), [&](tg::Communicator& ranks) {
    Stored own = classify(flags, folder, pixels, ranks);
    if (ranks.rank() == 0) found = std::move(own);
  });
  if (!std::ranges::all_of(found.values, [](float value) { return std::isfinite(value); }))
    fail("the logits are not finite: the pixels or the weights are too large.");
  if (flags.logits) write_logits(*flags.logits, found);
  for (std::size_t i = 0; i < found.values.size() / classes; ++i) {
    std::cout << (flags.pixels ? "image " + std::to_string(i) : flags.images[i]) << '\n';
    print_likeliest(std::span(found.values).subspan(i * classes, classes), labels);
  }
  common::flush_output();
}

}  // namespace resnet
