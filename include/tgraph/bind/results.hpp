// What a run returns, in the types of its model's result.
#pragma once

#include <tgraph/bind/runner.hpp>
#include <tgraph/tensor/tensor.hpp>

namespace tgraph {

/// The values of a parameter struct that a model returns, such as its gradient. They have the parameters'
/// names, and are valid until the program's next call.
template <class Parameters>
class NamedResults {
 public:
  /// For the library. They are the results from number `first` on.
  NamedResults(std::shared_ptr<const detail::Runner> runner, int first)
      : runner_(std::move(runner)), first_(first) {}

  /// In the order of declaration.
  [[nodiscard]] static std::vector<std::string> names() {
    detail::Graph graph;
    detail::declare_parameters<Parameters>(graph, [](int /*index*/) { return detail::Ref{}; });
    return detail::parameter_names(graph);
  }

  template <Element T = f32>
  [[nodiscard]] ParameterView<const T> at(std::string_view name) const {
    return {detail::HeldPiece(runner_->result(first_ + detail::number_of(name, names()))), name, runner_};
  }

 private:
  std::shared_ptr<const detail::Runner> runner_;
  int first_;
};

namespace detail {

/// `number` is that of its first Value, and then of the one after its last.
template <bool Owns, class R>
auto results_as(const std::shared_ptr<Runner>& runner, int& number) {
  if constexpr (AnyValue<R>) {
    using Of = TensorsOf<R>;
    return std::conditional_t<Owns, typename Of::Owner, typename Of::View>(
        Of::view(runner->result(number++)));
  } else if constexpr (is_tuple<R>) {
    return [&]<class... Parts>(std::type_identity<std::tuple<Parts...>> /*parts*/) {
      // Braces keep the order.
      return std::tuple<decltype(results_as<Owns, Parts>(runner, number))...>{
          results_as<Owns, Parts>(runner, number)...};
    }(std::type_identity<R>{});
  } else {
    constexpr int count = leaf_count<R>();
    return NamedResults<R>(runner, std::exchange(number, number + count));
  }
}

}  // namespace detail
}  // namespace tgraph
