// Encodes each text of a JSON list.
#include <fstream>
#include <tgraph/text/tokenizer.hpp>

#include "job.hpp"

namespace {

json encode(const json& job) {
  const std::filesystem::path folder = job.at("folder").get<std::string>();
  const tgraph::Tokenizer tokenizer(folder);
  const auto texts = json::parse(std::ifstream(folder / "texts.json")).get<std::vector<std::string>>();
  std::vector<std::vector<tgraph::i64>> encoded(texts.size());
  const auto ms = time_steps(job, [&] {
    for (std::size_t i = 0; i < texts.size(); ++i) encoded[i] = tokenizer.encode(texts[i]);
  });
  std::vector<float> ids;
  for (const auto& part : encoded) {
    for (const tgraph::i64 id : part) ids.push_back(static_cast<float>(id));
  }
  return {{"ms", ms}, {"values", {{"output", samples_of(ids)}}}};
}

}  // namespace

int main() { return serve({{"encode", encode}}); }
