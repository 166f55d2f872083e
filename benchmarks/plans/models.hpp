// Two models with the annotations that their papers give them.
#pragma once

#include <evoformer/model.hpp>

namespace plans {

namespace tg = tgraph;
using tg::f32, tg::Index, tg::Shard, tg::size, tg::Value;

/// As in GShard: tokens are sharded by group and experts by expert, with an all-to-all each way.
namespace moe {

struct Group : tg::Dim<"group"> {};
struct Token : tg::Dim<"token"> {};
struct Feature : tg::Dim<"feature"> {};
struct Hidden : tg::Dim<"hidden"> {};
struct Expert : tg::Dim<"expert"> {};
struct Slot : tg::Dim<"slot"> {};
struct Ep : tg::Axis<"ep"> {};
using Mesh = tg::Mesh<Ep>;
using Tokens = Value<f32, Group, Token, Feature>;

struct Moe {
  BOOST_HANA_DEFINE_STRUCT(Moe, (Value<f32, Feature, Expert>, router),
                           (Value<f32, Expert, Feature, Hidden>, up),
                           (Value<f32, Expert, Hidden, Feature>, down));
};

constexpr Value<f32> loss(Moe w, Tokens inputs, Tokens targets) {
  const Tokens x = tg::shard_tensor<Mesh, Shard<Group>>(inputs);
  const auto gates = tg::softmax<Expert>(tg::contract<Feature>(x, w.router));
  const auto scores = tg::stop_gradient(gates);
  const auto chosen = tg::cast<f32>(tg::equal(scores, tg::max<Expert>(scores)));
  const auto dispatch =
      chosen * tg::cast<f32>(tg::equal(tg::cumsum<Token>(chosen) - 1, tg::iota<Slot, f32>(x)));
  const auto inbox = tg::reshard<Mesh, Shard<Expert>>(tg::contract<Token>(dispatch, x));
  const auto hidden = tg::tanh(tg::contract<Feature>(inbox, tg::shard_tensor<Mesh, Shard<Expert>>(w.up)));
  const auto outbox = tg::contract<Hidden>(hidden, tg::shard_tensor<Mesh, Shard<Expert>>(w.down));
  const auto error =
      tg::contract<Expert, Slot>(dispatch * gates, tg::reshard<Mesh, Shard<Group>>(outbox)) - targets;
  return tg::mean(error * error);
}

inline tg::Sizes sizes(Index tokens) {
  return {size<Group>(16),    size<Token>(tokens), size<Feature>(512),
          size<Hidden>(2048), size<Expert>(16),    size<Slot>(tokens / 8)};
}

}  // namespace moe

/// FastFold's dynamic axial parallelism: each attention has the dimension sharded that it does not run along.
namespace axial {

using namespace evoformer::model;
struct Dap : tg::Axis<"dap"> {};

template <class D>
constexpr auto along(auto x) {
  return tg::reshard<tg::Mesh<Dap>, Shard<D>>(x);
}

constexpr std::tuple<Msa, Pair> block(Block w, Msa m, Pair z) {
  m = along<Sequence>(m);
  z = along<I>(z);
  m = along<I>(m + row_attention(w.rows, m, z));
  m = m + column_attention(w.columns, m);
  m = m + transition(w.msa_transition, m);
  z = z + outer_product_mean(w.outer, m);
  z = along<J>(z + triangle_product(w.outgoing, z, outgoing));
  z = along<I>(z + triangle_product(w.incoming, z, incoming));
  z = along<J>(z + triangle_attention<I, J>(w.starting, z));
  z = z + triangle_attention<J, I>(w.ending, z);
  return {m, z + transition(w.pair_transition, z)};
}

inline tg::Sizes sizes(Index residues) {
  return {size<Sequence>(128),   size<Residue>(residues), size<MsaWidth>(256),
          size<MsaHidden>(1024), size<PairWidth>(128),    size<PairHidden>(512)};
}

}  // namespace axial
}  // namespace plans
