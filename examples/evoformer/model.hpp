// One Evoformer block of AlphaFold 2, without masks or dropout. The algorithms' numbers are those of the
// supplement to Jumper et al. (2021). Nothing here knows of chunks: `bind` finds the loops.
#pragma once

#include <tgraph/tgraph.hpp>

namespace evoformer::model {

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Sequence : tg::Dim<"sequence"> {};
struct KeySequence : tg::Alias<Sequence, "key_sequence"> {};
struct Residue : tg::Dim<"residue"> {};
struct I : tg::Alias<Residue, "i"> {};
struct J : tg::Alias<Residue, "j"> {};
struct K : tg::Alias<Residue, "k"> {};

struct MsaWidth : tg::Dim<"msa_width"> {};
struct PairWidth : tg::Dim<"pair_width"> {};
struct PairGate : tg::Alias<PairWidth, "pair_gate"> {};
struct MsaHidden : tg::Dim<"msa_hidden"> {};
struct PairHidden : tg::Dim<"pair_hidden"> {};
struct MsaHead : tg::Dim<"msa_head", 8> {};
struct PairHead : tg::Dim<"pair_head", 4> {};
struct Feature : tg::Dim<"feature", 32> {};
struct Left : tg::Dim<"left", 32> {};
struct Right : tg::Dim<"right", 32> {};
struct Edge : tg::Dim<"edge", 128> {};

/// A transition's hidden width, as a multiple of its input's.
inline constexpr tg::Index expansion = 4;

using Msa = Value<f32, Sequence, I, MsaWidth>;
using Pair = Value<f32, I, J, PairWidth>;

template <class Width>
struct Norm {
  BOOST_HANA_DEFINE_STRUCT(Norm, (Value<f32, Width>, gain), (Value<f32, Width>, bias));
};

template <class In, class... Outs>
struct Linear {
  BOOST_HANA_DEFINE_STRUCT(Linear, (Value<f32, In, Outs...>, weight), (Value<f32, Outs...>, bias));
};

/// A linear layer from two dimensions, which the paper flattens into one.
template <class First, class Second, class Out>
struct Join {
  BOOST_HANA_DEFINE_STRUCT(Join, (Value<f32, First, Second, Out>, weight), (Value<f32, Out>, bias));
};

template <class Width, class Head>
struct Attention {
  using Projection = Value<f32, Width, Head, Feature>;
  BOOST_HANA_DEFINE_STRUCT(Attention, (Norm<Width>, norm), (Projection, query), (Projection, key),
                           (Projection, value), (Linear<Width, Head, Feature>, gate),
                           (Join<Head, Feature, Width>, output));
};

struct RowAttention {
  BOOST_HANA_DEFINE_STRUCT(RowAttention, (Attention<MsaWidth, MsaHead>, attention),
                           (Norm<PairWidth>, pair_norm), (Value<f32, PairWidth, MsaHead>, pair_weight));
};

template <class Width, class Hidden>
struct Transition {
  BOOST_HANA_DEFINE_STRUCT(Transition, (Norm<Width>, norm), (Linear<Width, Hidden>, up),
                           (Linear<Hidden, Width>, output));
};

struct OuterProduct {
  BOOST_HANA_DEFINE_STRUCT(OuterProduct, (Norm<MsaWidth>, norm), (Linear<MsaWidth, Left>, left),
                           (Linear<MsaWidth, Right>, right), (Join<Left, Right, PairWidth>, output));
};

struct GatedEdges {
  BOOST_HANA_DEFINE_STRUCT(GatedEdges, (Linear<PairWidth, Edge>, gate), (Linear<PairWidth, Edge>, value));
};

struct TriangleProduct {
  BOOST_HANA_DEFINE_STRUCT(TriangleProduct, (Norm<PairWidth>, norm), (GatedEdges, left), (GatedEdges, right),
                           (Norm<Edge>, edge_norm), (Linear<PairWidth, PairGate>, gate),
                           (Linear<Edge, PairWidth>, output));
};

struct TriangleAttention {
  BOOST_HANA_DEFINE_STRUCT(TriangleAttention, (Attention<PairWidth, PairHead>, attention),
                           (Value<f32, PairWidth, PairHead>, pair_weight));
};

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (RowAttention, rows), (Attention<MsaWidth, MsaHead>, columns),
                           (Transition<MsaWidth, MsaHidden>, msa_transition), (OuterProduct, outer),
                           (TriangleProduct, outgoing), (TriangleProduct, incoming),
                           (TriangleAttention, starting), (TriangleAttention, ending),
                           (Transition<PairWidth, PairHidden>, pair_transition));
};

template <class Width>
constexpr auto norm(Norm<Width> w, tg::AnyValue auto x) {
  return tg::layer_norm<Width>(x, w.gain, w.bias);
}

template <class In, class... Outs>
constexpr auto linear(Linear<In, Outs...> w, tg::AnyValue auto x) {
  return tg::contract<In>(x, w.weight) + w.bias;
}

template <class First, class Second, class Out>
constexpr auto linear(Join<First, Second, Out> w, tg::AnyValue auto x) {
  return tg::contract<First, Second>(x, w.weight) + w.bias;
}

/// Gated self-attention within each `Row` of a normalized `x`. A `bias`, if any, is added to the scores.
template <class Key, class Row, class Query, class Width, class Head>
constexpr Value<f32, Row, Query, Width> attend(Attention<Width, Head> w, Value<f32, Row, Query, Width> x,
                                               tg::AnyValue auto... bias) {
  const auto q = tg::contract<Width>(x, w.query) * tg::rsqrt(tg::extent<Feature, f32>(x));
  const auto k = tg::rename<Query, Key>(tg::contract<Width>(x, w.key));
  const auto v = tg::rename<Query, Key>(tg::contract<Width>(x, w.value));
  // [Row, Head, Query, Key]: with the shared dimensions first, each head's scores are one matrix.
  const auto scores = tg::contract<Feature>(tg::transpose<Row, Head, Query, Feature>(q), k);
  const auto heads = tg::contract<Key>(tg::softmax<Key>((scores + ... + bias)), v);
  return linear(w.output, tg::sigmoid(linear(w.gate, x)) * heads);
}

/// Algorithm 7.
constexpr Msa row_attention(RowAttention w, Msa m, Pair z) {
  const auto bias = tg::contract<PairWidth>(w.pair_weight, norm(w.pair_norm, z));
  return attend<J>(w.attention, norm(w.attention.norm, m), bias);
}

/// Algorithm 8.
constexpr Msa column_attention(Attention<MsaWidth, MsaHead> w, Msa m) {
  return attend<KeySequence>(w, tg::transpose<I, Sequence, MsaWidth>(norm(w.norm, m)));
}

/// Algorithms 9 and 15.
template <class Width, class Hidden>
constexpr auto transition(Transition<Width, Hidden> w, tg::AnyValue auto x) {
  return linear(w.output, tg::relu(linear(w.up, norm(w.norm, x))));
}

/// Algorithm 10.
constexpr Pair outer_product_mean(OuterProduct w, Msa m) {
  m = norm(w.norm, m);
  const auto a = linear(w.left, m) / tg::extent<Sequence, f32>(m);
  const auto b = tg::rename<I, J>(linear(w.right, m));
  return linear(w.output, tg::contract<Sequence>(a, b));
}

/// With the weights first, each channel of the result is one matrix over the residues.
constexpr Value<f32, Edge, I, J> edges(GatedEdges w, Pair z) {
  const auto project = [&](auto layer) { return tg::contract<PairWidth>(layer.weight, z) + layer.bias; };
  return tg::sigmoid(project(w.gate)) * project(w.value);
}

/// Algorithms 11 and 12, which differ in how they `combine` the two other edges of each triangle.
constexpr Pair triangle_product(TriangleProduct w, Pair z, const auto& combine) {
  z = norm(w.norm, z);
  const auto a = edges(w.left, z);
  const auto b = edges(w.right, z);
  const auto update = linear(w.output, norm(w.edge_norm, combine(a, b)));
  return tg::rename<PairGate, PairWidth>(tg::sigmoid(linear(w.gate, z))) * update;
}

/// The sum over k of a(i, k) b(j, k).
constexpr Value<f32, Edge, I, J> outgoing(Value<f32, Edge, I, J> a, Value<f32, Edge, I, J> b) {
  return tg::contract<K>(tg::rename<J, K>(a), tg::rename<I, J>(tg::rename<J, K>(b)));
}

/// The sum over k of a(k, i) b(k, j).
constexpr Value<f32, Edge, I, J> incoming(Value<f32, Edge, I, J> a, Value<f32, Edge, I, J> b) {
  return tg::contract<K>(tg::rename<J, I>(tg::rename<I, K>(a)), tg::rename<I, K>(b));
}

/// Algorithms 13 and 14. An edge attends to those that share its `Node`, biased by the triangle's third edge.
template <class Node, class Other>
constexpr Pair triangle_attention(TriangleAttention w, Pair z) {
  const auto x = tg::transpose<Node, Other, PairWidth>(norm(w.attention.norm, z));
  const auto bias = tg::contract<PairWidth>(w.pair_weight, x);
  return attend<K>(w.attention, x, tg::rename<Node, Other>(tg::rename<Other, K>(bias)));
}

/// The body of algorithm 6.
constexpr std::tuple<Msa, Pair> block(Block w, Msa m, Pair z) {
  m = m + row_attention(w.rows, m, z);
  m = m + column_attention(w.columns, m);
  m = m + transition(w.msa_transition, m);
  z = z + outer_product_mean(w.outer, m);
  z = z + triangle_product(w.outgoing, z, outgoing);
  z = z + triangle_product(w.incoming, z, incoming);
  z = z + triangle_attention<I, J>(w.starting, z);
  z = z + triangle_attention<J, I>(w.ending, z);
  z = z + transition(w.pair_transition, z);
  return {m, z};
}

}  // namespace evoformer::model
