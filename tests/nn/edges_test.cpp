// The small ops and the losses against PyTorch, in values and gradients: at ties, infinities, NaN and empty
// dimensions. Each also goes through the law checker.
#include <map>
#include <sstream>

#include "nn/edge_values.hpp"
#include "support/tensors.hpp"

namespace {

using namespace typed;
using tg::Reduction;
using Matrix = Value<f64, Row, Column>;
using Table = Tensor<f64, Row, Column>;
using Ref = tg::detail::Ref;

struct Two : tg::Dim<"two", 2> {};
struct Five : tg::Dim<"five", 5> {};

/// All that follows the op is the same for every case, and so has no types.
struct Case {
  const char* name;
  int inputs;
  Ref (*function)(Matrix x, Matrix y);
};

#define CASE(name, inputs, ...)                                                                        \
  Case {                                                                                               \
    #name, inputs, [](Matrix x, [[maybe_unused]] Matrix y) { return tg::detail::ref_of(__VA_ARGS__); } \
  }

auto labels(Matrix x) {
  const auto row = tg::iota<Row>(x);
  return tg::where(tg::equal(row, 1), tg::ignored_label, 2 - row / 2);
}
auto columns(Matrix x) { return tg::iota<Column, f64>(x); }
auto places(Matrix x) { return (tg::iota<Row>(x) + tg::iota<Column>(x)) / 2; }
/// At an infinity, PyTorch's linear interpolation also has the NaN of neighbours whose weight is 0.
auto finite(Matrix x) { return tg::where(tg::is_nan(x), 0, tg::clamp(x, -9, 9)); }

constexpr auto linear = tg::Interpolation::linear;

const Case cases[] = {
    CASE(pow, 2, tg::pow(x, y)),
    CASE(square, 1, tg::pow(x, 2)),
    CASE(root, 1, tg::pow(x, 0.5)),
    CASE(pow_of_number, 1, tg::pow(1.5, x)),
    CASE(clamp, 1, tg::clamp(x, -0.5, 1)),
    CASE(clamp_by_values, 2, tg::clamp(x, -y - 0.25, y + 0.25)),
    CASE(softplus, 1, tg::softplus(x, 2)),
    CASE(log_sigmoid, 1, tg::log_sigmoid(x)),
    CASE(log1p, 1, tg::log1p(x)),
    CASE(expm1, 1, tg::expm1(x)),
    CASE(floor, 1, tg::floor(x)),
    CASE(ceil, 1, tg::ceil(x)),
    CASE(round, 1, tg::round(x)),
    CASE(sign, 1, tg::sign(x)),
    CASE(leaky_relu, 1, tg::leaky_relu(x, 0.2)),
    CASE(is_nan, 1, tg::is_nan(x)),
    CASE(masked, 1, x*(x < 1.5)),
    CASE(log_softmax, 1, tg::log_softmax<Column>(x)),
    CASE(logsumexp, 1, tg::logsumexp<Column>(x)),
    CASE(variance, 1, tg::variance<Column>(x)),
    CASE(biased_variance, 1, tg::variance<Row>(x, 0)),
    CASE(prod, 1, tg::prod<Column>(x)),
    CASE(any, 1, tg::any<Column>(x > 1)),
    CASE(all, 1, tg::all<Column>(x)),
    CASE(argmax, 1, tg::argmax<Column>(x)),
    CASE(argmin, 1, tg::argmin<Column>(x)),
    CASE(cumsum, 1, tg::cumsum<Column>(x)),
    CASE(cumsum_backward, 1, tg::cumsum<Row>(x, tg::Direction::backward)),
    CASE(sort, 1, std::get<0>(tg::sort<Column>(x))),
    CASE(sort_descending, 1, std::get<1>(tg::sort<Column>(x, tg::Order::descending))),
    CASE(one_hot, 1, tg::one_hot<Five>(places(x))),
    CASE(scatter_add, 1, tg::scatter_add<Five, Column>(x, places(x))),
    CASE(pad, 1, tg::pad<Column, Flat>(x, 2, 1, -3)),
    CASE(reflect, 1, tg::pad<Column, Flat>(x, 2, 1, tg::Padding::reflect)),
    CASE(replicate, 1, tg::pad<Column, Flat>(x, 2, 1, tg::Padding::replicate)),
    CASE(circular, 1, tg::pad<Column, Flat>(x, 2, 1, tg::Padding::circular)),
    CASE(flip, 1, tg::flip<Row, Column>(x)),
    CASE(strided, 1, tg::slice<Column, Two>(x, 0, 2)),
    CASE(slice_scatter, 2, tg::slice_scatter<Column, Two>(x, tg::slice<Column, Two>(y, 1), 0, 2)),
    CASE(select_scatter, 2, tg::select_scatter<Column>(x, tg::take<Column>(y, 0), 1)),
    CASE(nearest, 1, tg::interpolate<Column, Five>(x)),
    CASE(nearest_twice, 1, tg::interpolate<Column, Flat>(x, {.scale = 2})),
    CASE(linear_twice, 1, tg::interpolate<Column, Flat>(finite(x), {.scale = 2, .mode = linear})),
    CASE(linear_aligned, 1,
         tg::interpolate<Column, Five>(finite(x), {.mode = linear, .align_corners = true})),
    CASE(bce, 2, tg::binary_cross_entropy_with_logits<Reduction::none>(x, y)),
    CASE(weighted_bce, 2, tg::binary_cross_entropy_with_logits(x, y, columns(x))),
    CASE(mse, 2, tg::mse_loss<Reduction::sum>(x, y)),
    CASE(huber, 2, tg::huber_loss<Reduction::none>(x, y, 0.5)),
    CASE(kl, 2, tg::kl_div<Reduction::none>(x, y + 0.25)),
    CASE(kl_of_zeros, 1, tg::kl_div<Reduction::none>(x, columns(x))),
    CASE(kl_of_logarithms, 2, tg::kl_div<Reduction::none>(x, y, true)),
    CASE(cross_entropy, 1, tg::cross_entropy<Column, Reduction::none>(x, labels(x))),
    CASE(smoothed, 1, tg::cross_entropy<Column>(x, labels(x), 0.1)),
    CASE(weighted, 1, tg::cross_entropy<Column>(x, labels(x), 0.1 * (1 + columns(x)), 0.2)),
};

#undef CASE

std::map<std::string, std::pair<Table, Table>> samples() {
  constexpr double inf = infinity, nan = not_a_number;
  return {{"plain",
           {Table({2, 3}, {0.3, -1.7, 2.2, 1.4, 0.9, -0.2}), Table({2, 3}, {0.8, 0.4, 0.1, 0.6, 2, 0.3})}},
          {"ties",
           {Table({3, 3}, {0, 1, 1, 0, 0, -1, 2.5, -0.5, 2.5}),
            Table({3, 3}, {0, 1, 2, 2, 0.5, 0, 0.5, 0.5, 1.5})}},
          {"infinite",
           {Table({3, 3}, {inf, 1, 30, -inf, -30, 2, -inf, -inf, -inf}),
            Table({3, 3}, {1, 0.5, 2, 0, 2, 1, 3, 1, 0.5})}},
          {"nan", {Table({2, 3}, {1, nan, nan, nan, 2, -1}), Table({2, 3}, {1, 0.5, 2, 0.5, 2, 1})}},
          {"no_rows", {Table({0, 3}), Table({0, 3})}},
          {"no_columns", {Table({2, 0}), Table({2, 0})}}};
}

/// The value, and the gradients of a sum in which each element weighs one more than the last.
Numbers results_of(const Case& c, const std::pair<Table, Table>& sample, bool differentiates) {
  using namespace tg::detail;
  tg::Eager eager;
  const Matrix x = eager(sample.first), y = eager(sample.second);
  const Ref value = c.function(x, y);
  auto& context = static_cast<EagerContext&>(*value.context);
  Numbers all;
  const auto append = [&](Ref ref) {
    const RawView view = context.dense(convert(ref, tg::DType::f64));
    std::copy_n(reinterpret_cast<const f64*>(view.data), view.count(), std::back_inserter(all));
  };
  append(value);
  if (!differentiates || value.dtype() != tg::DType::f64) return all;
  Ref number = constant(context, tg::DType::f64, 0);
  for (const Id dim : value.shape())
    number = static_cast<double>(context.measure(context, dim)) * number +
             emit_leaf<Iota>(context, tg::DType::f64, {dim});
  tg::detail::Table<Id> inputs(1, ref_of(x).id);
  if (c.inputs == 2) inputs.add(ref_of(y).id);
  for (const Id found : gradients(value, inputs, 1 + number))
    append(found == none ? zeros_like(ref_of(x)) : context[found]);
  return all;
}

TEST_CASE("the small ops and the losses agree with PyTorch") {
  const auto all = samples();
  for (const char* text : edge_values) {
    std::istringstream line(text);
    std::string name, sample;
    line >> name >> sample;
    CAPTURE(name, sample);
    Near expected(std::initializer_list<double>{}, 1e-9);
    for (std::string word; line >> word;) expected.expected.push_back(std::stod(word));
    const Case* const found = std::ranges::find(cases, name, &Case::name);
    REQUIRE(found != std::end(cases));
    CHECK_THAT(results_of(*found, all.at(sample), sample != "nan"), expected);
  }
}

TEST_CASE("the small ops and the losses keep their laws") {
  const Table x({3, 3}, {0.3, 1.7, 2.2, 1.4, 0.9, 0.2, 0.6, 1.1, 2.7}),
      y({3, 3}, {0.8, 0.4, 0.1, 0.6, 2, 0.3, 0.7, 1.2, 1.9});
  for (const Case& c : cases) {
    const auto summed = [&c](Matrix a, Matrix b) {
      const Ref value = tg::detail::convert(c.function(a, b), tg::DType::f64);
      return tg::detail::Access::wrap<Value<f64>>(tg::detail::sum_to(value * value, {}));
    };
    const tg::LawReport report = tg::check_laws({}, summed, x, y);
    CAPTURE(c.name, report.broken);
    CHECK(report.broken.empty());
  }
}

}  // namespace
