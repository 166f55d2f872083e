// Every op's first and second derivatives against central differences, computed eagerly.
#include <boost/hana/members.hpp>
#include <map>
#include <set>

#include "support/tensors.hpp"

namespace {

using namespace typed;
namespace detail = tg::detail;
namespace hana = boost::hana;

struct Two : tg::Dim<"two", 2> {};

struct Point {
  BOOST_HANA_DEFINE_STRUCT(Point, (Value<f64, Row, Column>, m), (Value<f64, Column, Row>, t),
                           (Value<f64, Column, Depth>, k), (Value<f64, Row>, u), (Value<f64, Column>, v),
                           (Value<f64>, s));
};

using Function = Value<f64> (*)(const Point&);

/// A sum with uneven weights, so that a gradient in the wrong place shows.
template <class... Ds>
Value<f64> weighted(Value<f64, Ds...> x) {
  Value<f64, Ds...> weights = tg::full<f64, Ds...>(x, 1);
  [[maybe_unused]] int step = 0;
  ((weights = weights + tg::iota<Ds, f64>(x) * ++step), ...);
  return tg::sum(x * weights);
}

/// Not linear, so that even a linear op has a second derivative to pass on.
Value<f64> score(auto x) { return weighted(x * (x + 1)); }

Value<f64> slope(Value<f64> y, const Point& p) {
  return hana::unpack(hana::members(tg::grad(y, p)), [](auto... leaves) { return (... + weighted(leaves)); });
}

/// 1, 0, 1, 0, ... along `D`.
template <class D>
Value<i64, D> alternating(const Point& p) {
  return tg::cast<i64>(tg::not_equal(tg::iota<D>(p.s), 1));
}

struct Case {
  const char* name;
  Function function;
};

#define CASE(...)                                                   \
  Case {                                                            \
    #__VA_ARGS__, [](const Point& p) { return score(__VA_ARGS__); } \
  }

const Case cases[] = {
    CASE(p.m + p.t),
    CASE(p.u + p.v + p.s),
    CASE(p.m - p.v),
    CASE(p.u - p.t),
    CASE(-p.m),
    CASE(p.m* p.t),
    CASE(p.m* p.m),
    CASE(p.u* p.v),
    CASE(p.s* p.m* p.k),
    CASE(p.m / p.v),
    CASE(p.u / p.k),
    CASE(2 / p.m),
    CASE(tg::attention<Column, OtherRow>(p.m, tg::rename<Row, OtherRow>(p.t),
                                         tg::rename<Row, OtherRow>(p.u) * tg::sum<Column>(p.k),
                                         tg::causal_mask<Row, OtherRow>(p.s))),
    CASE(tg::exp(p.m)),
    CASE(tg::log(p.m)),
    CASE(tg::sqrt(p.m)),
    CASE(tg::rsqrt(p.m)),
    CASE(tg::tanh(p.m - p.v)),
    CASE(tg::sigmoid(p.m - p.v)),
    CASE(tg::erf(p.m - p.v)),
    CASE(tg::sin(p.m) * tg::cos(p.v)),
    CASE(tg::silu(p.m) * tg::abs(p.m - p.v)),
    CASE(tg::relu(p.m - p.v)),
    CASE(tg::gelu(p.m - p.v)),
    CASE(tg::gelu_tanh(2 * (p.m - p.v))),
    CASE(tg::maximum(p.m, p.v)),
    CASE(tg::minimum(p.u, p.t)),
    CASE(tg::where(p.m > p.t, p.u, p.k)),
    CASE(tg::cast<f64>(tg::cast<f32>(p.m))),
    CASE(tg::sum<Row>(p.m)),
    CASE(tg::mean(p.m)),
    CASE(tg::max<Column>(p.m)),
    CASE(tg::min<Column>(p.t)),
    CASE(tg::contract<Column>(p.m, p.k)),
    CASE(tg::contract<Column>(p.v, p.t)),
    CASE(tg::contract<Column>(p.m, p.t)),
    CASE(tg::contract<Column>(p.m* p.k, p.t)),
    CASE(tg::contract<Column>(p.m, tg::rename<Row, OtherRow>(p.m))),
    CASE(tg::transpose<Column, Row>(p.m)),
    CASE(tg::broadcast<Depth, Row, Column>(p.u)),
    CASE(tg::merge<Flat, Column, Row>(p.m)),
    CASE(tg::split<Flat, Two, Column>(tg::merge<Flat, Column, Depth>(p.k))),
    CASE(tg::slice<Column, Two>(p.m, 1)),
    CASE(tg::take<Row>(p.m, 1) * tg::take<Row>(p.m, 0)),
    CASE(tg::concat<Flat, Row, Depth>(p.m, p.k)),
    CASE(tg::gather<Row>(p.m, alternating<Column>(p))),
    CASE(tg::gather<Depth>(p.k, alternating<Column>(p) * alternating<Row>(p))),
    CASE(tg::gather<Row>(p.t, alternating<Depth>(p))),
    CASE(tg::gather<Column>(p.m, alternating<Column>(p))),
    CASE(tg::max_pool(p.m, tg::Window<tg::Slide<Column, Two, Flat>>{.padding = 1})),
    CASE(tg::avg_pool(p.m, tg::Window<tg::Slide<Column, Two, Flat>>{.stride = 2, .padding = 1})),
    CASE(tg::conv<Row>(p.m, tg::slice<Column, Two>(p.t),
                       tg::Window<tg::Slide<Column, Two>>{.dilation = 2, .padding = 1})),
    CASE(tg::scan<Column>(p.m, p.u, [](auto x, auto h) { return std::pair(tg::tanh(x * h), h); }).second),
    CASE(tg::pow(p.m, p.v) + tg::log1p(p.u) * tg::expm1(p.s)),
    CASE(tg::prod<Column>(p.m)),
    CASE(tg::prod<Column>(p.m - 0.5)),
    CASE(tg::cumsum<Column>(p.m)),
    CASE(tg::conv_transpose<Row>(p.m, tg::slice<Column, Two>(p.t),
                                 tg::Window<tg::Slide<Column, Two, Flat>>{.stride = 2})),
    CASE(tg::attention<Column, OtherRow>(p.m, tg::rename<Row, OtherRow>(p.t),
                                         tg::rename<Row, OtherRow>(p.u) * tg::sum<Column>(p.k),
                                         p.u* tg::rename<Row, OtherRow>(p.u))),
    CASE(tg::softmax<Column>(p.m)),
    CASE(tg::layer_norm<Column>(p.m, p.v, p.v* p.s)),
    CASE(tg::cross_entropy<Row>(p.m, alternating<Column>(p) * 101 - 100)),
    CASE(tg::attention<Column, OtherRow>(p.m, tg::rename<Row, OtherRow>(p.t), tg::rename<Row, OtherRow>(p.u),
                                         tg::causal_mask<Row, OtherRow>(p.s))),
};

#undef CASE

/// Distinct sixteenths in [0.5, 2): away from ties and poles, and exact in f32 even after a step.
tg::Weights<Point> sample_point() {
  tg::Weights<Point> point({tg::size<Row>(2), tg::size<Column>(3), tg::size<Depth>(2)});
  int count = 0;
  for (const std::string& name : point.names()) {
    Numbers values = point.at<f64>(name).values();
    for (double& value : values) value = (8 + 7 * count++ % 24) / 16.0;
    point.at<f64>(name).assign(values);
  }
  return point;
}

void check_against_differences(Function function, int order) {
  constexpr double step = 0x1p-16;
  tg::Weights<Point> point = sample_point();
  const auto build = [&](const Point& p) { return order == 1 ? function(p) : slope(function(p), p); };
  Numbers differences;
  for (const std::string& name : point.names()) {
    const auto view = point.at<f64>(name);
    const Numbers center = view.values();
    const auto moved = [&](std::size_t i, double by) {
      Numbers values = center;
      values[i] += by;
      view.assign(values);
      tg::Eager eager;
      return eager.read(build(eager(point)))();
    };
    for (std::size_t i = 0; i < center.size(); ++i) {
      differences.push_back((moved(i, step) - moved(i, -step)) / (2 * step));
    }
    view.assign(center);
  }
  Eagerly e;
  const Point p = e.eager(point);
  Numbers gradient;
  hana::for_each(hana::members(tg::grad(build(p), p)),
                 [&](auto leaf) { std::ranges::copy(e.read(leaf), std::back_inserter(gradient)); });
  CHECK_THAT(gradient, Near(differences, 1e-6));
  CHECK(gradient != Numbers(gradient.size(), 0));
}

TEST_CASE("first and second derivatives equal central differences") {
  for (const Case& c : cases) {
    for (const int order : {1, 2}) {
      CAPTURE(c.name, order);
      check_against_differences(c.function, order);
    }
  }
}

TEST_CASE("the differences cover each floating operand of each op that has a gradient") {
  const tg::Weights<Point> point = sample_point();
  std::map<std::string_view, std::set<int>> floating, varied;
  for (const Case& c : cases) {
    tg::Eager eager;
    const Point p = eager(point);
    const auto y = c.function(p);
    const detail::Ref root = detail::ref_of(y + slope(y, p));
    const detail::Graph& graph = root.context->graph;
    const detail::Marks live = detail::live_nodes(graph, detail::Table<detail::Id>(1, root.id));
    detail::Marks varies(graph.size());
    for (detail::Id id = 0; id < graph.size(); ++id) {
      const detail::NodeRecord& node = graph[id];
      if (!live[id] || !detail::is_floating(node.dtype)) continue;
      if (detail::is_input(node)) varies[id] = true;
      for (int i = 0; i < node.in.size(); ++i) {
        if (detail::is_floating(graph[node.in[i]].dtype)) floating[node.op->name].insert(i);
        if (!varies[node.in[i]]) continue;
        varies[id] = true;
        varied[node.op->name].insert(i);
      }
    }
  }
  std::vector<std::string_view> differentiable;
  hana::for_each(detail::computed_ops, [&]<class O>(hana::basic_type<O>) {
    if (&O::gradient != &detail::Op::gradient || detail::op_info<O>.has_joint_gradients)
      differentiable.push_back(O::name);
  });
  REQUIRE(!differentiable.empty());
  for (const std::string_view name : differentiable) {
    INFO(std::string(name));
    CHECK(!varied[name].empty());
    CHECK(varied[name] == floating[name]);
  }
}

TEST_CASE_METHOD(Eagerly, "ties share the gradient evenly, and relu has none at 0") {
  const auto x = list<f64>({3, 0, 3});
  CHECK(read(tg::grad(tg::max(x), x)) == Numbers{0.5, 0, 0.5});
  CHECK(read(tg::grad(tg::sum(tg::maximum(x, 0)), x)) == Numbers{1, 0.5, 1});
  CHECK(read(tg::grad(tg::sum(tg::minimum(x, x)), x)) == Numbers{1, 1, 1});
  CHECK(read(tg::grad(tg::sum(tg::relu(x)), x)) == Numbers{1, 0, 1});
}

TEST_CASE_METHOD(Eagerly, "no gradient flows through stop_gradient, an integer or an unused Value") {
  const auto x = list<f64>({1.5, 2.5});
  CHECK(read(tg::grad(tg::sum(x * tg::stop_gradient(x)), x)) == Numbers{1.5, 2.5});
  CHECK(read(tg::grad(tg::sum(x * tg::cast<f64>(tg::cast<i32>(x))), x)) == Numbers{1, 2});
  CHECK(read(tg::grad(tg::sum(x), x * 2)) == Numbers{0, 0});
}

TEST_CASE_METHOD(Eagerly, "grad takes an intermediate Value, or the result itself") {
  const auto middle = list<f64>({1, 2}) * 3;
  const auto y = tg::sum(middle * middle);
  CHECK(read(tg::grad(y, middle)) == Numbers{6, 12});
  CHECK(read(tg::grad(y, y)) == Numbers{1});
}

}  // namespace
