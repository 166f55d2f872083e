// Models for the conformance suite. They are recorded at run time, which spares compiling kernels for each.
#pragma once

#include <tgraph/custom/pointwise.hpp>

#include "support/ranks.hpp"
#include "support/simulation.hpp"

namespace conformance {

using namespace typed;

struct Length : tg::Pointwise<support::Hypotenuse> {
  static constexpr auto gradient(const tg::OpAttributes& /*given*/, auto grad, auto length, auto x, auto y) {
    return std::tuple{grad * x / length, grad * y / length};
  }
};

struct Batch : tg::Dim<"batch"> {};
struct Vocabulary : tg::Dim<"vocabulary"> {};
using Stream = Value<f32, Batch, Row, Column>;
using Tokens = Value<i64, Batch, Row>;

struct Layers {
  BOOST_HANA_DEFINE_STRUCT(Layers, (Value<f32, Column>, gain), (Value<f32, Column>, shift),
                           (Value<f32, Column, Depth>, up), (Value<f32, Depth>, bias),
                           (Value<f32, Depth, Column>, down));
};
struct Language {
  BOOST_HANA_DEFINE_STRUCT(Language, (Value<f32, Vocabulary, Column>, table),
                           (tg::Stacked<Layer, Layers>, layers));
};

/// Has every family of kernel, and a user's op.
constexpr Value<f32> language(Language w, Tokens tokens, Tokens labels) {
  const Stream first = tg::gather<Vocabulary>(w.table, tg::shard_tensor<Line, S<Batch>>(tokens));
  const Stream last = tg::repeat(w.layers, first, [](Layers layer, Stream x) -> Stream {
    constexpr tg::Setting rate{"dropout", 0.25};
    const Stream normal = tg::layer_norm<Column>(x, layer.gain + 1, layer.shift);
    const auto keys = tg::rename<Row, OtherRow>(normal);
    x = x + tg::attention<Column, OtherRow>(normal, keys, tg::tanh(keys), tg::causal_mask<Row, OtherRow>(x),
                                            rate);
    const auto hidden = tg::contract<Column>(x, layer.up) + layer.bias;
    return x +
           tg::dropout(tg::contract<Depth>(tg::call<Length>(hidden, tg::exp(layer.bias)), layer.down), rate);
  });
  return tg::cross_entropy<Vocabulary>(tg::contract<Column>(last, w.table), labels);
}

inline tg::Sizes language_sizes(Index columns = 12) {
  return {tg::size<Batch>(3),  tg::size<Row>(35),        tg::size<Column>(columns),
          tg::size<Depth>(20), tg::size<Vocabulary>(11), tg::size<Layer>(2)};
}

struct Slopes {
  BOOST_HANA_DEFINE_STRUCT(Slopes, (Value<f32, Row, Column>, matrix), (Value<f32, Column>, vector),
                           (Value<f64, Row, Column>, wide));
};

/// Its gradients are its inputs, whatever the weights are, so that only the update can differ.
constexpr Value<f64> plane(Slopes w, Value<f32, Row, Column> x, Value<f32, Column> y) {
  return tg::cast<f64>(tg::sum(w.matrix * x) + tg::sum(w.vector * y)) + tg::sum(w.wide * tg::cast<f64>(x));
}

/// A model bound to random weights.
class Run {
 public:
  Run(const tg::detail::Graph& graph, const tg::Optimizer* optimizer, const tg::Options& options)
      : ranks_(options.communicator),
        weights(tg::detail::make_weights(graph, options)),
        bound(graph, tg::detail::cpu::all_kernels(), weights, options, optimizer) {
    for (int i = 0; i < std::ssize(weights->names); ++i)
      with_view(weights->piece(i), [i](const auto& view) { view.randomize(static_cast<unsigned>(i), 0.2); });
  }

  /// Runs it, and returns the elements of all its results.
  Numbers results(const std::vector<tg::detail::RawView>& inputs) {
    bound.run(inputs);
    Numbers all;
    for (int i = 0; i < bound.graph().results.size(); ++i) {
      const tg::detail::RawView& view = bound.result(i);
      tg::detail::with_element(view.dtype, [&]<class T>(T) {
        view.for_each_offset(
            [&](Index at) { all.push_back(static_cast<double>(reinterpret_cast<const T*>(view.data)[at])); });
      });
    }
    return all;
  }

  /// Of all parameters, whole. Collective.
  Numbers masters() {
    return joined([this](int i) { return bound.updater().master(i); });
  }
  Numbers stored() {
    return joined([this](int i) { return weights->piece(i); });
  }

 private:
  static void with_view(const tg::detail::HeldPiece& piece, const auto& use) {
    piece.dtype() == tg::DType::f32 ? use(tg::ParameterView<f32>(piece, ""))
                                    : use(tg::ParameterView<f64>(piece, ""));
  }

  Numbers joined(const std::function<tg::detail::HeldPiece(int)>& piece) {
    Numbers all;
    for (int i = 0; i < std::ssize(weights->names); ++i) {
      with_view(piece(i), [&](const auto& view) {
        std::ranges::copy(ranks_ == nullptr ? view.values() : view.gathered(*ranks_),
                          std::back_inserter(all));
      });
    }
    return all;
  }

  tg::Communicator* ranks_;

 public:
  std::shared_ptr<tg::detail::WeightStore> weights;
  tg::detail::Bound bound;
};

/// Trains `language` on an endless data set.
struct LanguageRun : Run {
  LanguageRun(const tg::Optimizer& optimizer, const tg::Options& options)
      : Run(tg::detail::build_graph<language>(true), &optimizer, options) {}

  /// `last` replaces the batch's last token, which one rank alone reads.
  tg::StepResult step(Index number, Index rows = 35, bool is_last = true, i64 last = 0) {
    std::vector<i64> tokens, labels;
    for (Index i = 0; i < 3 * rows; ++i) {
      tokens.push_back((i + number) * (i + 3) / 2 % 11);
      labels.push_back(i % 13 == 0 ? tg::ignored_label : (i + number) % 11);
    }
    tokens.back() = last;
    const tg::detail::RawView inputs[] = {tg::detail::dense_view(tokens.data(), tg::DType::i64, {3, rows}),
                                          tg::detail::dense_view(labels.data(), tg::DType::i64, {3, rows})};
    return bound.train(inputs, static_cast<double>(rows), is_last);
  }

  tg::StepResult step_unlabelled(double weight, bool is_last = true) {
    std::vector<i64> tokens(6, 1), labels(6, tg::ignored_label);
    const tg::detail::RawView inputs[] = {tg::detail::dense_view(tokens.data(), tg::DType::i64, {3, 2}),
                                          tg::detail::dense_view(labels.data(), tg::DType::i64, {3, 2})};
    return bound.train(inputs, weight, is_last);
  }

  /// The losses and norms of the steps [first, end), and then the masters.
  Numbers steps(Index first, Index end) {
    Numbers all;
    for (Index number = first; number < end; ++number) {
      const tg::StepResult result = step(number);
      all.insert(all.end(), {result.loss, result.grad_norm});
    }
    std::ranges::copy(masters(), std::back_inserter(all));
    return all;
  }
};

/// Trains `plane`. Each matrix takes two blocks of a sweep, the second of them short.
struct PlaneRun : Run {
  static constexpr Index rows = 67, columns = 131;

  PlaneRun(const tg::Optimizer& optimizer, tg::Options options)
      : Run(tg::detail::build_graph<plane>(true), &optimizer, sized(std::move(options))) {}

  /// `last` is the last gradient of the vector.
  tg::StepResult step(int number, f32 last = 1, bool is_last = true) {
    auto x = sample<f32, Row, Column>({rows, columns}, number);
    auto y = sample<f32, Column>({columns}, number);
    y.values().back() = last;
    const tg::detail::RawView inputs[] = {
        tg::detail::dense_view(x.values().data(), tg::DType::f32, {rows, columns}),
        tg::detail::dense_view(y.values().data(), tg::DType::f32, {columns})};
    return bound.train(inputs, 1, is_last);
  }

 private:
  static tg::Options sized(tg::Options options) {
    options.sizes = {tg::size<Row>(rows), tg::size<Column>(columns)};
    return options;
  }
};

}  // namespace conformance
