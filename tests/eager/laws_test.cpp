// The law checker: it passes every op of the library, and finds each kind of false claim.
#include <catch2/catch_test_macros.hpp>

#include "support/custom_ops.hpp"

namespace {

using namespace typed;
using Matrix = Value<f64, Row, Column>;

TEST_CASE("every op of the library keeps its laws") {
  std::set<std::string> checked;
  const auto check = [&](const std::function<Value<f64, Row>(Matrix, Value<f64, Column, Depth>)>& function) {
    const tg::LawReport report =
        tg::check_laws({}, function, sample<f64, Row, Column>({3, 4}), sample<f64, Column, Depth>({4, 5}, 1));
    CAPTURE(report.broken);
    CHECK(report.broken.empty());
    checked.insert(report.checked.begin(), report.checked.end());
  };
  check([](auto x, auto w) { return tg::max<Depth>(tg::contract<Column>(x, w)) / tg::min<Column>(x - 3); });
  check([](auto x, auto /*w*/) {
    return tg::contract<Column>(tg::gelu_tanh(x) + tg::erf(x) + tg::sin(x) + tg::cos(x),
                                tg::sigmoid(-x) * tg::tanh(x));
  });
  check([](auto x, auto /*w*/) {
    return tg::sum<Column>(tg::log(tg::sqrt(x + 2)) + tg::rsqrt(tg::exp(x)) + tg::relu(x));
  });
  check([](auto x, auto /*w*/) {
    const auto mask = ((x < 0.5) & (x >= -0.5)) | !((x <= 0.9) & (x > -0.9)) | tg::not_equal(x, x);
    return tg::sum<Column>(tg::where(mask, tg::maximum(x, 0.1), tg::minimum(x, 0.2)));
  });
  check([](auto x, auto w) {
    const auto keys = tg::rename<Row, OtherRow>(x);
    return tg::sum<Depth>(tg::attention<Column, OtherRow>(x, keys * keys, tg::contract<Column>(keys, w),
                                                          tg::causal_mask<Row, OtherRow>(x)));
  });
  check([](auto x, auto /*w*/) {
    const auto flat = tg::merge<Flat, Row, Column>(x);
    return tg::gather<Flat>(flat * flat, tg::iota<Row>(x) * 2) + tg::take<Column>(x, 1);
  });
  check([](auto x, auto /*w*/) {
    using namespace tg::detail;
    const Ref key = map<Mix>(ref_of(tg::iota<Row>(x)), ref_of(tg::iota<Row>(x)));
    return tg::sum<Column>(x) * tg::cast<f64>(Access::wrap<Value<i64, Row>>(key) > 0);
  });
  check([](auto x, auto w) {
    struct Tap : tg::Dim<"tap", 2> {};
    const tg::Window<tg::Slide<Column, Tap, Flat>> window{.stride = 2, .dilation = 2, .padding = 1};
    const auto spread = tg::conv_transpose<Depth>(w, tg::slice<Column, Tap>(w),
                                                  tg::Window<tg::Slide<Column, Tap, Layer>>{.stride = 2});
    return tg::sum(spread) + tg::sum<Flat>(tg::max_pool(x, window) * tg::sum<Depth>(tg::avg_pool(w, window)));
  });
  check([](auto x, auto /*w*/) {
    const auto index =
        std::get<1>(tg::sort<Column>(x)) / 2 + std::get<1>(tg::sort<Row>(x, tg::Order::descending));
    const auto steps = tg::floor(x) + tg::round(x) + tg::cast<f64>(index);
    return tg::prod<Column>(tg::cumsum<Row>(tg::pow(2 + x, x) + tg::log1p(x / 2) + tg::expm1(x)) + steps);
  });
  boost::hana::for_each(tg::detail::computed_ops, [&](auto op) {
    const std::string name(decltype(op)::type::name);
    CAPTURE(name);
    CHECK(checked.contains(name));
  });
}

enum class Flaw : std::uint8_t { none, not_whole, local_index, dense_only, not_linear, gradient };

/// A running sum along the rows, plus the global column.
template <Flaw Has>
struct Cumulative : tg::CustomOp {
  static constexpr std::string_view name = "cumulative";
  using inputs = std::tuple<tg::In<"x", Row, Column>>;
  using output = tg::Out<Row, Column>;
  using whole = std::conditional_t<Has == Flaw::not_whole, std::tuple<>, std::tuple<Row>>;
  static constexpr tg::Linear linear = Has == Flaw::not_linear ? tg::Linear::first : tg::Linear::no;

  struct Kernel : tg::OpKernel<f64> {
    static void run(const tg::KernelCall& call) {
      const auto x = call.input<f64>("x");
      for (Index j = 0; j < x.size(1); ++j) {
        auto sum = static_cast<f64>(j + (Has == Flaw::local_index ? 0 : x.range(1).offset));
        for (Index i = 0; i < x.size(0); ++i)
          call.output<f64>()(i, j) = sum +=
              Has == Flaw::dense_only ? x.data()[i * x.range(1).global + j] : x(i, j);
      }
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;

  static constexpr auto gradient(const tg::OpAttributes& /*given*/, auto grad, auto /*y*/, auto x) {
    const auto later = tg::cast<f64>(tg::iota<OtherRow>(x) >= tg::iota<Row>(x) + int{Has == Flaw::gradient});
    return tg::contract<OtherRow>(later, tg::rename<Row, OtherRow>(grad));
  }
};

template <Flaw Has>
std::set<std::string> broken() {
  return tg::check_laws(
             {}, [](Matrix x) { return tg::call<Cumulative<Has>>(x); }, sample<f64, Row, Column>({3, 4}))
      .broken;
}

TEST_CASE("the law checker names each false claim of a custom op") {
  using Laws = std::set<std::string>;
  CHECK(broken<Flaw::none>().empty());
  CHECK(broken<Flaw::not_whole>() ==
        Laws{"cumulative: a piece along row is not that piece of the whole result"});
  CHECK(broken<Flaw::local_index>() ==
        Laws{"cumulative: a piece along column is not that piece of the whole result"});
  CHECK(broken<Flaw::dense_only>() == Laws{"cumulative: its result depends on its operands' strides"});
  CHECK(broken<Flaw::not_linear>() == Laws{"cumulative: it is not linear as it declares"});
  CHECK(broken<Flaw::gradient>() == Laws{"the gradient of input 0 differs from finite differences"});
  const auto packed = [](Value<f64, Row, Depth> x, Value<f64, Depth, Column> w) {
    return tg::call<Packed>(x, w, {{"factor", 2}});
  };
  CHECK(tg::check_laws({}, packed, sample<f64, Row, Depth>({2, 3}), sample<f64, Depth, Column>({3, 4}))
            .broken.empty());
}

TEST_CASE("the law checker does not pass a function that gives only NaN") {
  const auto logarithm = [](Value<f64, Row> x) { return tg::log(x); };
  const auto broken = tg::check_laws({}, logarithm, Tensor<f64, Row>({3}, {-1, -2, -3})).broken;
  CHECK(broken.contains("log: it gives no number for this sample, so nothing was checked"));
  CHECK(broken.contains(
      "the result is not finite near this sample, so the gradient of input 0 was not checked"));
}

}  // namespace
