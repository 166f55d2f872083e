// A graph network finds the communities of a random graph from the labels of a fifth of its nodes. Two ranks
// each pass the messages along half of the edges.
#include <iostream>
#include <random>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::i64, tg::Index, tg::Value;

struct Node : tg::Dim<"node"> {};
struct Edge : tg::Dim<"edge"> {};
struct Class : tg::Dim<"class", 4> {};
struct Feature : tg::Dim<"feature", 4> {};
struct Hidden : tg::Dim<"hidden", 16> {};
struct Next : tg::Alias<Hidden, "next"> {};
using Ranks = tg::Mesh<tg::Axis<"edges">>;

using States = Value<f32, Node, Hidden>;
using Ends = Value<i64, Edge>;
using Labels = Value<i64, Node>;

struct Round {
  BOOST_HANA_DEFINE_STRUCT(Round, (Value<f32, Hidden, Next>, message), (Value<f32, Hidden>, gain));
};
struct Gnn {
  BOOST_HANA_DEFINE_STRUCT(Gnn, (Value<f32, Feature, Hidden>, embed), (std::array<Round, 2>, rounds),
                           (Value<f32, Hidden, Class>, head));
};

/// The loss on the labels that are `known`, and the accuracy on the others.
constexpr auto loss(const Gnn& w, Value<f32, Node, Feature> x, Ends from, Ends to, Labels known,
                    Labels truth) {
  from = tg::shard_tensor<Ranks, tg::Shard<Edge>>(from);
  to = tg::shard_tensor<Ranks, tg::Shard<Edge>>(to);
  const auto degrees = tg::maximum(tg::scatter_add<Node>(tg::full<f32>(x, 1), to), 1);
  States states = tg::contract<Feature>(x, w.embed);
  for (const Round& round : w.rounds) {
    const auto sent = tg::gather<Node>(tg::rms_norm<Hidden>(states, round.gain), from);
    const auto received = tg::scatter_add<Node>(sent, to) / degrees;
    states += tg::rename<Next, Hidden>(tg::leaky_relu(tg::contract<Hidden>(received, round.message)));
  }
  const auto scores = tg::contract<Hidden>(states, w.head);
  const auto hidden = tg::cast<f32>(tg::equal(known, tg::ignored_label));
  const auto accuracy = tg::sum(hidden * tg::equal(tg::argmax<Class>(scores), truth)) / tg::sum(hidden);
  return std::tuple{tg::cross_entropy<Class>(scores, known, /*label_smoothing=*/0.1), accuracy};
}

constexpr Index nodes = 600, edges = 12 * nodes, classes = 4;

/// A node's own features tell its class less than half of the time. Most edges stay within a class.
struct Data {
  Data() {
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same graph on every rank
    std::normal_distribution<f32> noise(0, 1.5F);
    std::uniform_int_distribution<Index> any_node(0, nodes - 1);
    for (Index n = 0; n < nodes; ++n) {
      truth(n) = n % classes;
      known(n) = n % 5 == 0 ? truth(n) : tg::ignored_label;
      for (Index f = 0; f < classes; ++f) x(n, f) = (f == truth(n) ? 1.0F : 0.0F) + noise(random);
    }
    for (Index e = 0; e < edges; ++e) {
      from(e) = any_node(random);
      to(e) = any_node(random);
      if (e % 4 != 0) to(e) += truth(from(e)) - truth(to(e));
    }
  }

  tg::Tensor<f32, Node, Feature> x{{nodes, classes}};
  tg::Tensor<i64, Edge> from{{edges}}, to{{edges}};
  tg::Tensor<i64, Node> known{{nodes}}, truth{{nodes}};
};

/// One rank's part. Returns the last accuracy.
f32 train(const Data& data, tg::Communicator& ranks) {
  const tg::Options options{.sizes = {tg::size<Node>(nodes), tg::size<Edge>(edges)}, .communicator = &ranks};
  auto weights = tg::weights_for<loss>(options);
  tg::initialize<loss>(weights, /*seed=*/1);
  auto trainer = tg::bind<loss>(weights, tg::AdamW{.lr = 0.01}, options);
  for (int step = 0; step <= 60; ++step) {
    trainer.step(data.x, data.from, data.to, data.known, data.truth);
    const auto [value, accuracy] = trainer.results();
    if (ranks.rank() == 0 && step % 20 == 0)
      std::cout << "step " << step << ": loss " << value() << ", accuracy " << accuracy() << '\n';
  }
  return std::get<1>(trainer.results())();
}

int main() {
  const Data data;
  f32 accuracy = 0;
  tg::run_ranks(2, [&](tg::Communicator& ranks) {
    const f32 own = train(data, ranks);
    if (ranks.rank() == 0) accuracy = own;
  });
  return accuracy > 0.85 ? EXIT_SUCCESS : EXIT_FAILURE;
}
