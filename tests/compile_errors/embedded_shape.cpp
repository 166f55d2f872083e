// expect: another shape than its parameter
// expect: "gain"
#include <tgraph/io/embedded.hpp>
#include <tgraph/static.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row", 4> {};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Row>, gain));
};

constexpr tg::EmbeddedTensor stored[] = {{"gain", "F32", {1}, "1234"}};
constexpr auto weights = tg::embedded_weights<Net, stored>();
