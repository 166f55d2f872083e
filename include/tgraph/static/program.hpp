// A static program: its memory, its inputs and its results.
#pragma once

#include <tgraph/static/run.hpp>
#include <tgraph/static/weights.hpp>
#include <tgraph/tensor/tensor.hpp>

namespace tgraph {
namespace detail::fixed {

/// An input: a tensor, or an array of as many elements.
template <class V, class Source, int Number>
class Given;

template <class T, class... Ds, class Source, int Number>
class Given<Value<T, Ds...>, Source, Number> {
  static constexpr Kept wanted = Source::code.inputs[Number];
  static constexpr auto count = static_cast<std::size_t>(wanted.count());
  using View = TensorView<const T, Ds...>;

 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Given(const View& view) : Given(view.sizes(), view.values()) {}
  Given(const TensorView<T, Ds...>& view) : Given(view.sizes(), view.values()) {}
  Given(const Tensor<T, Ds...>& tensor) : Given(tensor.sizes(), tensor.values()) {}
  Given(const T (&values)[count]) : data(values) {}
  Given(const std::array<T, count>& values) : data(values.data()) {}
  template <class U>
    requires std::same_as<const U, const T>
  Given(std::span<U, count> values) : data(values.data()) {}
  // NOLINTEND(google-explicit-constructor)

  Given(const typename View::Shape& sizes, std::span<const T> values) : data(values.data()) {
    [&]<std::size_t... P>(std::index_sequence<P...>) {
      (check<wanted.sizes[P]>(Ds::spec.name, sizes[P]), ...);
    }(std::index_sequence_for<Ds...>{});
    if (values.size() != count)
      fail("tgraph: a tensor of ", count, " elements was given ", values.size(), " values.");
  }

  const T* data;

 private:
  template <Index Wanted>
  static void check(std::string_view dim, Index size) {
    if (size != Wanted)
      fail("tgraph: a tensor gives ", dim, " the size ", size, "; it must be ", Wanted, ".");
  }
};

/// The place among the graph's inputs of the one with this number that is not state.
constexpr int given_input(const auto& code, int number) {
  int input = 0;
  while (code.inputs[input].assigned != none || number-- > 0) ++input;
  return input;
}

template <Index Bytes>
struct Room {
  alignas(vector_bytes) std::array<std::byte, std::size_t{Bytes}> bytes = {};
};

/// For a model with no parameters.
struct NoWeights {};

}  // namespace detail::fixed

/// The values of a parameter struct that a static program returns. They are valid until its next call.
template <class Parameters>
class StaticResults {
  using Named = detail::fixed::Chosen<Parameters>;

 public:
  /// For the library.
  struct Elements {
    const void* first;
    std::size_t count;
  };
  explicit StaticResults(const std::array<Elements, std::size_t{Named::count}>& all) : all_(all) {}

  /// A std::span of one member's elements, row-major, with the layers first if it is stacked.
  template <detail::Name Member>
  [[nodiscard]] auto at() const {
    constexpr int number = Named::template number_of<Member>();
    using T = detail::ElementOf<Named::graph.parameters[number].dtype>;
    return std::span(static_cast<const T*>(std::get<number>(all_).first), std::get<number>(all_).count);
  }

 private:
  std::array<Elements, std::size_t{Named::count}> all_;
};

namespace detail::fixed {

template <class Tuple, std::size_t Part>
inline constexpr int leaves_before = []<std::size_t... K>(std::index_sequence<K...> /*earlier*/) {
  return (0 + ... + leaf_count<std::tuple_element_t<K, Tuple>>());
}(std::make_index_sequence<Part>{});

/// What a program and a trainer share.
template <class Source, class Weights>
class Machinery {
 public:
  /// All that a run needs besides weights, state, gradients and the optimizer's state.
  static constexpr Index arena_bytes = Source::code.arena_bytes;

  /// Sets the model's state to zeros.
  void reset_state() { state_ = {}; }

  /// Why the last call failed, or null. It then changed no state or weight, and its results mean nothing.
  /// Where there are exceptions, such a call throws an Error too.
  [[nodiscard]] const char* error() const { return error_; }

 protected:
  static constexpr const auto& code = Source::code;
  using Running = Run<Source, Weights>;

  constexpr explicit Machinery(Weights weights) : weights_(std::move(weights)) {}

  [[gnu::always_inline]] Running prepared(const auto*... given) {
    Running run{weights_, arena_.bytes.data()};
    [&]<int... K>(std::integer_sequence<int, K...>) __attribute__((always_inline)) {
      ((std::get<given_input(code, K)>(run.inputs) = given), ...);
    }(std::make_integer_sequence<int, sizeof...(given)>{});
    for_each_state([&]<int I>(std::byte* state) { std::get<I>(run.inputs) = state; });
    return run;
  }

  /// Returns whether it succeeded.
  [[gnu::always_inline]] bool execute(Running& run, bool adds, const auto*... given) {
    const auto start = reinterpret_cast<std::uintptr_t>(arena_.bytes.data());
    error_ = nullptr;
    if (((reinterpret_cast<std::uintptr_t>(given) - start < arena_.bytes.size()) || ...)) [[unlikely]]
      return refuse(
          "tgraph: an input is a result of the same program, which this run overwrites. Copy it first.");
    run.all(adds);
    if (run.fault.size == 0) [[likely]]
      return true;
    if (run.fault.index == zero_divisor) return refuse(division_by_zero);
    return refuse("tgraph: an index is out of range", ": ", run.fault.index, ", for a dimension of size ",
                  run.fault.size, ".");
  }

  template <int Number>
  [[gnu::always_inline]] static const auto* result(const Running& run) {
    return run.template tensor<code.results[Number].address>();
  }

  /// As the type `R` of a model's result, whose first Value has that number.
  template <bool Owns, class R, int Number = 0>
  [[gnu::always_inline]] static auto results_as(const Running& run) {
    if constexpr (AnyValue<R>) {
      using Of = TensorsOf<R>;
      constexpr auto sizes =
          to_array<std::size_t{code.results[Number].sizes.size()}>(code.results[Number].sizes);
      constexpr auto count = static_cast<std::size_t>(code.results[Number].count());
      const typename Of::View view(Unchecked{}, sizes, {result<Number>(run), count});
      return std::conditional_t<Owns, typename Of::Owner, typename Of::View>(view);
    } else if constexpr (is_tuple<R>) {
      return [&]<std::size_t... K>(std::index_sequence<K...> /*all*/) {
        return std::make_tuple(
            results_as<Owns, std::tuple_element_t<K, R>, Number + leaves_before<R, K>>(run)...);
      }(std::make_index_sequence<std::tuple_size_v<R>>{});
    } else {
      static_assert(!Owns,
                    "tgraph: a struct of results lies in its static program, so that cannot be a temporary.");
      return [&]<int... K>(std::integer_sequence<int, K...> /*all*/) {
        using Elements = typename StaticResults<R>::Elements;
        return StaticResults<R>(std::array{Elements{
            result<Number + K>(run), static_cast<std::size_t>(code.results[Number + K].count())}...});
      }(std::make_integer_sequence<int, leaf_count<R>()>{});
    }
  }

  [[gnu::always_inline]] void store_state(const Running& run) {
    for_each_state([&]<int I>(std::byte* state) __attribute__((always_inline)) {
      using T = ElementOf<code.inputs[I].dtype>;
      copy<code.inputs[I].count()>(reinterpret_cast<T*>(state), result<code.inputs[I].assigned>(run));
    });
  }

  /// In the kernels' own vectors, which the processor can forward from store to load.
  template <Offset Elements, class T>
  [[gnu::always_inline]] static void copy(T* to, const T* from) {
    call<Copy<Axes{1, {{{Elements}, {{1}, 1}}}}, Adds::never, T>>(nullptr, false, to, from);
  }

  [[nodiscard]] const Weights& weights() const { return weights_; }

 private:
  [[gnu::always_inline]] void for_each_state([[maybe_unused]] const auto& visit) {
    [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
      (if_state<I>(visit), ...);
    }(std::make_integer_sequence<int, code.inputs.size()>{});
  }
  template <int I>
  [[gnu::always_inline]] void if_state([[maybe_unused]] const auto& visit) {
    constexpr Offset offset = code.inputs[I].offset;
    if constexpr (code.inputs[I].assigned != none) visit.template operator()<I>(state_.bytes.data() + offset);
  }

  [[gnu::noinline]] bool refuse(const char* cause, [[maybe_unused]] auto... details) {
    error_ = cause;
#ifdef __cpp_exceptions
    fail(cause, details...);
#else
    return false;
#endif
  }

  Room<arena_bytes> arena_;
  [[no_unique_address]] Room<code.state_bytes> state_;
  [[no_unique_address]] Weights weights_;
  const char* error_ = nullptr;
};

}  // namespace detail::fixed

/// It holds all its memory, and one thread at a time may call it. A copy has state of its own.
template <class Source, class Weights, class Result, class... Inputs>
class StaticProgram : public detail::fixed::Machinery<Source, Weights> {
  using Base = detail::fixed::Machinery<Source, Weights>;
  static constexpr bool draws = [] {
    for (int i = 0; i < Source::code.steps.size(); ++i) {
      const detail::fixed::StaticStep& step = Source::code.steps[i];
      if (step.does == detail::fixed::Does::kernel && step.op->key == detail::op_info<detail::Key>.key)
        return true;
    }
    return false;
  }();

 public:
  /// For the library; get one from `bind_static`.
  constexpr explicit StaticProgram(Weights weights) : Base(std::move(weights)) {}

  /// Returns a TensorView, or a tuple of them, which is valid until the next call.
  auto operator()(Inputs... inputs) & { return run<false>(inputs.data...); }
  /// A program that is about to end returns Tensors.
  template <bool Owns = true>
  auto operator()(Inputs... inputs) && {
    return run<Owns>(inputs.data...);
  }

  /// Starts its random values anew, as `Options::seed` would.
  void seed(std::uint64_t seed) {
    seed_ = seed;
    runs_ = 0;
  }

 private:
  template <bool Owns>
  [[gnu::always_inline]] auto run(const auto*... given) {
    compute(given...);
    return Base::template results_as<Owns, Result>(this->prepared(given...));
  }

  /// The one copy of the code.
  void compute(const auto*... given) {
    typename Base::Running run = this->prepared(given...);
    if constexpr (draws) run.key = detail::random_bits(seed_, ++runs_);
    if (this->execute(run, false, given...)) this->store_state(run);
  }

  std::uint64_t seed_ = 0, runs_ = 0;
};

}  // namespace tgraph
