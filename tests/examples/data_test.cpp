// Batches from tokens and from prepared files.
#include <gpt/data.hpp>
#include <numeric>
#include <set>
#include <tgraph/io/safetensors.hpp>
#include <tgraph/lm/config.hpp>
#include "support/files.hpp"

using namespace gpt;

namespace {

using Ids = std::vector<i64>;
using tgraph::test::ScratchFolder;

Ids all(const auto& tensor) { return {tensor.values().begin(), tensor.values().end()}; }

Config small_model() {
  Config config;
  config.vocab = 100;
  config.positions = 4;
  return config;
}

Batches counting(std::size_t tokens, Index rows, Index length) {
  Ids ids(tokens);
  std::iota(ids.begin(), ids.end(), 1);
  IdList text;
  gpt::append_text(text, ids, small_model());
  return Batches::from_tokens(std::move(text), rows, length, small_model());
}

template <class T = i64>
Batches prepared(const Ids& shape, const std::vector<T>& inputs, const Ids& label_shape, const Ids& labels) {
  const ScratchFolder folder;
  tgraph::SafetensorsWriter writer;
  writer.add<T>("input_ids", shape, inputs);
  writer.add<i64>("labels", label_shape, labels);
  writer.save(folder / "batches");
  return Batches::from_file(folder / "batches", small_model());
}

TEST_CASE("batches: a text is cut into consecutive windows", "[gpt]") {
  const Batches batches = counting(9, 2, 3);
  REQUIRE(batches.count() == 2);
  CHECK(all(batches[0].tokens) == Ids{1, 2, 3, 4, 5, 6});
  CHECK(all(batches[0].labels) == Ids{2, 3, 4, 5, 6, 7});
  CHECK(batches[1].tokens.sizes()[0] == 1);
  CHECK(all(batches[1].tokens) == Ids{7, 8, 0});
  CHECK(all(batches[1].labels) == Ids{8, 9, -100});
  CHECK(all(batches[2].tokens) == all(batches[0].tokens));
  CHECK(counting(7, 2, 3).count() == 1);
}

TEST_CASE("batches: a short text is one shorter window", "[gpt]") {
  const Batches batches = counting(3, 2, 4);
  CHECK(batches.count() == 1);
  CHECK(batches.length() == 2);
  CHECK(all(batches[0].labels) == Ids{2, 3});
  CHECK(all(batches.sample(5, 1).labels) == Ids{2, 3, 2, 3});
}

TEST_CASE("batches: samples are whole windows, from every offset, fixed by step and seed", "[gpt]") {
  const Batches batches = counting(10, 8, 2);
  std::set<i64> firsts;
  for (Index step = 0; step < 20; ++step) {
    const TokenBatch batch = batches.sample(step, 7);
    REQUIRE(batch.tokens.sizes()[0] == 8);
    for (std::size_t i = 0; i < 16; i += 2) {
      firsts.insert(batch.tokens.values()[i]);
      CHECK(Ids{batch.tokens.values()[i + 1], batch.labels.values()[i], batch.labels.values()[i + 1] - 1} ==
            Ids(3, batch.tokens.values()[i] + 1));
    }
  }
  CHECK(firsts == std::set<i64>{1, 2, 3, 4, 5, 6, 7, 8});
  CHECK(all(batches.sample(3, 7).tokens) == all(batches.sample(3, 7).tokens));
  CHECK(all(batches.sample(3, 7).tokens) != all(batches.sample(4, 7).tokens));
  CHECK(all(batches.sample(3, 7).tokens) != all(batches.sample(3, 7 + (std::uint64_t{1} << 32U)).tokens));
}

TEST_CASE("batches: each pass over conversations has every row once, in an order of its own", "[gpt]") {
  gpt::Examples examples;
  for (i64 id = 0; id < 30; ++id) examples.add({{id, id}, {false, true}}, small_model());
  std::string notice;
  const Batches batches = Batches::from_examples(examples, 4, 1, small_model(), notice);
  std::set<Ids> orders;
  for (Index pass = 0; pass < 3; ++pass) {
    Ids order;
    for (Index step = 8 * pass; step < 8 * pass + 8; ++step)
      std::ranges::copy(all(batches.sample(step, 1).tokens), std::back_inserter(order));
    CHECK((order.size() == 30 && std::set(order.begin(), order.end()).size() == 30));
    orders.insert(order);
  }
  CHECK(orders.size() == 3);
}

TEST_CASE("batches: an unusable text or size is refused", "[gpt]") {
  CHECK_ERROR(counting(0, 1, 1), "empty text");
  CHECK_ERROR(counting(1, 1, 1), "too short");
  CHECK_ERROR(counting(100, 1, 1), "token id 100 at position 99 of the text is out of range");
  CHECK_ERROR(counting(9, 1, 5), "5 tokens is past the model's limit of 4");
  CHECK_ERROR(counting(9, 0, 1), "must be positive");
  CHECK_ERROR(counting(9, Index{1} << 62, 4), "past the limit");
}

TEST_CASE("batches: a prepared file gives one batch a step", "[gpt]") {
  const Batches batches = prepared({2, 1, 2}, {1, 2, 3, 99}, {2, 1, 2}, {5, 6, -100, 0});
  CHECK(Ids{batches.count(), batches.rows(), batches.length()} == Ids{2, 1, 2});
  CHECK(all(batches[1].tokens) == Ids{3, 99});
  CHECK(all(batches.sample(3, 42).labels) == Ids{-100, 0});
}

TEST_CASE("batches: a bad prepared file is refused", "[gpt]") {
  const Ids one{1, 1, 1};
  CHECK_ERROR(prepared({1, 1}, {1}, {1, 1}, {1}), "[steps, batch, seq]");
  CHECK_ERROR(prepared({0, 1, 1}, {}, {0, 1, 1}, {}), "not empty");
  CHECK_ERROR(prepared(one, {1}, {1, 1, 2}, {1, 1}), "labels has shape [1,1,2]");
  CHECK_ERROR(prepared<float>(one, {1}, one, {1}), "holds F32");
  CHECK_ERROR(prepared(one, {-100}, one, {1}), "token id -100 at position 0 of input_ids");
  CHECK_ERROR(prepared(one, {1}, one, {-1}), "token id -1 at position 0 of labels");
  CHECK_ERROR(prepared(one, {1}, one, {100}), "token id 100");
  CHECK_ERROR(prepared({1, 1, 5}, Ids(5), {1, 1, 5}, Ids(5)), "past the model's limit");
}

TEST_CASE("read_file: gives the bytes as they are, or the cause", "[gpt]") {
  const ScratchFolder folder;
  const std::string content = std::string(100'000, '\0') + "\r\n";
  folder.write("text", content);
  CHECK(tg::read_file(folder / "text") == content);
  CHECK_ERROR(tg::read_file(folder / "absent"), "absent: No such file");
  CHECK_ERROR(tg::read_file(folder.path()), "Is a directory");
}

}  // namespace
