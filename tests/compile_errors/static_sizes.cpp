// The product of a [2, 3] and a [4, 5] matrix, whose inner dimensions share a name.
// expect: one name but different extents
// expect: inner
// expect: , 3>
// expect: , 4>
#include <tgraph/record/compiled.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

using Row = tg::Dim<"row", 2>;
using Column = tg::Dim<"column", 5>;
template <int Size>
using Inner = tg::Dim<"inner", Size>;

constexpr auto model(Value<f32, Row, Inner<3>> a, Value<f32, Inner<4>, Column> b) {
  return tg::contract<Inner<3>>(a, b);
}

static_assert(tg::Compiled<model>::size > 0);
