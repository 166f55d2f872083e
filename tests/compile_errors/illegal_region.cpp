// A region by hand that is split along the dimension of its softmax.
// expect: a value is needed both in pieces and whole
// expect: "key"
// expect: 18
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Query : tg::Dim<"query"> {};
struct Key : tg::Dim<"key"> {};
using Scores = Value<f32, Query, Key>;

constexpr Scores legal(Scores x) {
  return tg::chunked<Query>(x, 8, [&] { return tg::softmax<Key>(x); });
}
constexpr Scores illegal(Scores x) {
  return tg::chunked<Key>(x, 8, [&] { return tg::softmax<Key>(x); });
}

auto first() { return tg::bind<legal>(); }
auto second() { return tg::bind<illegal>(); }
