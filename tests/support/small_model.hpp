// A small model with all that a trainer has to handle: layers, a table used twice, both floating types, a
// parameter with no gradient, dropout, and data and tensor parallelism. Sizes divide no mesh evenly.
#pragma once

#include "support/ranks.hpp"

namespace small_model {

using namespace typed;

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f32, Column, Depth>, up), (Value<f32, Depth>, bias),
                           (Value<f32, Depth, Column>, down));
};
// Not in the order of their use.
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f64, Column>, head), (Value<f32, Flat, Column>, table),
                           (Value<f32, Depth>, unused), (tg::Stacked<Layer, Block>, blocks));
};

constexpr Value<f64> loss(Net w, Value<i64, Row> ids, Value<f64, Row> targets) {
  using Stream = Value<f32, Row, Column>;
  const Stream first = tg::gather<Flat>(w.table, tg::shard_tensor<Grid, S<Row>, R>(ids));
  const Stream last = tg::repeat(w.blocks, first, [](Block block, Stream x) -> Stream {
    const auto hidden = tg::contract<Column>(x, tg::shard_tensor<Grid, R, S<Depth>>(block.up)) + block.bias;
    return x + tg::contract<Depth>(tg::dropout(tg::tanh(hidden), tg::Setting{"dropout", 0}), block.down);
  });
  const auto error = tg::sum<Column>(tg::cast<f64>(last * tg::sum<Flat>(w.table)) * w.head) - targets;
  return tg::mean(error * error);
}

inline tg::Sizes sizes(Index columns = 5, Index depth = 7) {
  return {tg::size<Row>(6), tg::size<Column>(columns), tg::size<Depth>(depth), tg::size<Flat>(3),
          tg::size<Layer>(2)};
}

struct Batch {
  Tensor<i64, Row> ids;
  Tensor<f64, Row> targets;
};

/// Rows of an endless data set.
inline Batch batch(Index first, Index count = 6) {
  Batch rows{Tensor<i64, Row>({count}), Tensor<f64, Row>({count})};
  for (Index i = 0; i < count; ++i) {
    rows.ids.values()[static_cast<std::size_t>(i)] = (first + i) * (first + i) / 2 % 3;
    rows.targets.values()[static_cast<std::size_t>(i)] = static_cast<double>((first + i) % 7 - 3) / 4;
  }
  return rows;
}

/// One rank's trainer, from weights that every storage type holds exactly.
struct Run {
  explicit Run(const tg::Optimizer& optimizer, const tg::Options& options = {.sizes = sizes()})
      : ranks(options.communicator),
        weights(tg::weights_for<loss>(options)),
        trainer(weights, optimizer, options) {
    Index salt = 0;
    const auto fill = [&]<class T>(const tg::ParameterView<T>& view) {
      salt += 5;
      view.load([&](Index at, std::span<T> run) {
        for (T& value : run) value = static_cast<T>((salt + 7 * at++) % 17 - 8) / 16;
      });
    };
    for (const std::string& name : weights.names())
      name == "head" ? fill(weights.at<f64>(name)) : fill(weights.at(name));
  }

  tg::StepResult step(const Batch& rows, double weight = 1) {
    return trainer.step(rows.ids, rows.targets, weight);
  }

  /// The losses of the steps [first, end).
  Numbers steps(Index first, Index end) {
    Numbers losses;
    for (Index number = first; number < end; ++number) losses.push_back(step(batch(6 * number)).loss);
    return losses;
  }

  /// The whole of a parameter's master. Collective.
  Numbers master(const std::string& name) {
    const auto whole = [&](const auto& view) {
      const auto values = ranks == nullptr ? view.values() : view.gathered(*ranks);
      return Numbers(values.begin(), values.end());
    };
    return name == "head" ? whole(trainer.master<f64>(name)) : whole(trainer.master(name));
  }

  Numbers masters() {
    Numbers all;
    for (const std::string& name : weights.names()) std::ranges::copy(master(name), std::back_inserter(all));
    return all;
  }

  tg::Communicator* ranks;
  tg::Weights<Net> weights;
  tg::Trainer<loss> trainer;
};

/// A few steps of f32 sums in another order stay below this.
inline constexpr double f32_rounding = 2e-6;

/// Its epsilon keeps a gradient near 0 from magnifying roundings.
inline constexpr tg::AdamW adamw{.lr = 0.01, .eps = 1e-3, .weight_decay = 0.1};

}  // namespace small_model
