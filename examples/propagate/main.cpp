// Shows what tgraph's propagation decides for one of Paddle's ops: a line of JSON in, a line out.
// docs/paddle.md describes both.
#include <iostream>

#include "math_ops.hpp"

namespace propagate {
namespace {

struct Translation {
  std::string_view op;
  std::size_t fewest_inputs, most_inputs;
  void (*build)(const Question&, Sketch&);
};

constexpr Translation translations[] = {
    {"cross_entropy_with_softmax", 2, 2, cross_entropy_with_softmax},
    {"einsum", 1, 64, einsum},
    {"elementwise_binary", 2, 2, elementwise_binary},
    {"elementwise_unary", 1, 1, elementwise_unary},
    {"embedding", 2, 2, embedding},
    {"flatten", 1, 1, flatten},
    {"gather", 2, 2, gather},
    {"layer_norm", 1, 3, layer_norm},
    {"matmul", 2, 2, matmul},
    {"max", 1, 1, max},
    {"reshape", 1, 1, reshape},
    {"softmax", 1, 1, softmax},
    {"split", 1, 1, split},
    {"split_with_num", 1, 1, split_with_num},
    {"squeeze", 1, 1, squeeze},
    {"transpose", 1, 1, transpose},
    {"unsqueeze", 1, 1, unsqueeze},
    {"where", 3, 3, where},
};

Json answer(const Question& question) {
  const std::string op = question.op();
  std::string known;
  for (const Translation& translation : translations) {
    known.append(known.empty() ? "" : ", ").append(translation.op);
    if (translation.op != op) continue;
    const std::size_t inputs = question.shapes.size();
    if (inputs < translation.fewest_inputs || inputs > translation.most_inputs)
      fail(op, " cannot take ", inputs, " inputs.");
    Sketch sketch(question);
    translation.build(question, sketch);
    return sketch.answer();
  }
  fail("there is no op '", op, "'. There are: ", known, ".");
}

}  // namespace
}  // namespace propagate

int main() {
  using propagate::Json;
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply = propagate::answer(propagate::Question(line));
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}};
    }
    // A message may quote bytes that are not UTF-8.
    std::cout << reply.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  }
}
