// Single ops, each as a program of its own.
#include <tgraph/tgraph.hpp>

#include "job.hpp"

namespace {

namespace tg = tgraph;
using tg::f32, tg::i64, tg::Index, tg::size, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};
struct Target : tg::Dim<"target"> {};
using Matrix = Value<f32, Row, Column>;

template <class... Ds>
tg::Tensor<f32, Ds...> patterned(const std::array<Index, sizeof...(Ds)>& sizes, std::uint32_t seed) {
  tg::Tensor<f32, Ds...> tensor(sizes);
  fill_pattern(tensor.values(), seed);
  return tensor;
}

json timed(const json& job, const auto& call) {
  return {{"values", {{"output", samples_of(call().values())}}}, {"ms", time_steps(job, call)}};
}

template <class D>
constexpr auto running_sum(Matrix x) {
  return tg::cumsum<D>(x);
}
constexpr auto sorted(Matrix x) { return tg::sort<Column>(x); }
constexpr auto scattered(Matrix x, Value<i64, Row> indices) { return tg::scatter_add<Target>(x, indices); }

json on_matrix(const json& job) {
  const Index rows = job.at("rows"), columns = job.at("columns"), targets = job.value("targets", 1);
  const auto x = patterned<Row, Column>({rows, columns}, 1);
  const tg::Options options{.sizes = {size<Row>(rows), size<Column>(columns), size<Target>(targets)}};
  if (job.at("kind") == "sort") {
    auto program = tg::bind<sorted>(options);
    return timed(job, [&] { return std::get<0>(program(x)); });
  }
  if (job.at("kind") == "scatter_add") {
    tg::Tensor<i64, Row> indices({rows});
    for (Index i = 0; i < rows; ++i) indices(i) = i * i / 7 % targets;
    auto program = tg::bind<scattered>(options);
    return timed(job, [&] { return program(x, indices); });
  }
  auto down = tg::bind<running_sum<Row>>(options);
  auto across = tg::bind<running_sum<Column>>(options);
  return timed(job, [&, is_down = job.at("dim") == 0] { return is_down ? down(x) : across(x); });
}

struct Batch : tg::Dim<"batch"> {};
struct In : tg::Dim<"in"> {};
struct Out : tg::Dim<"out"> {};
struct Height : tg::Dim<"height"> {};
struct Width : tg::Dim<"width"> {};

template <Index Taps>
struct Doubling {
  using Kh = tg::Dim<"kh", Taps>;
  using Kw = tg::Dim<"kw", Taps>;

  static constexpr auto model(Value<f32, Batch, Row, Column, In> x, Value<f32, In, Kh, Kw, Out> filter) {
    using Window = tg::Window<tg::Slide<Row, Kh, Height>, tg::Slide<Column, Kw, Width>>;
    return tg::conv_transpose<In>(x, filter, Window{.stride = 2, .padding = Taps / 2 - 1});
  }

  static json run(const json& job) {
    const Index batch = job.at("batch"), side = job.at("side"), in = job.at("in"), out = job.at("out");
    const auto x = patterned<Batch, Row, Column, In>({batch, side, side, in}, 1);
    const auto filter = patterned<In, Kh, Kw, Out>({in, Taps, Taps, out}, 2);
    auto program = tg::bind<model>(
        {.sizes = {size<Batch>(batch), size<Row>(side), size<Column>(side), size<In>(in), size<Out>(out)}});
    return timed(job, [&] { return program(x, filter); });
  }
};

json conv_transpose(const json& job) {
  return job.at("taps") == 2 ? Doubling<2>::run(job) : Doubling<4>::run(job);
}

}  // namespace

int main() {
  return serve({{"cumsum", on_matrix},
                {"sort", on_matrix},
                {"scatter_add", on_matrix},
                {"conv_transpose", conv_transpose}});
}
