// Weights in a plain object, which may be a constant in flash.
#pragma once

#include <span>
#include <tgraph/optim/names.hpp>
#include <tgraph/static/plan.hpp>

namespace tgraph {
namespace detail::fixed {

constexpr bool has_name(const Path& path, std::string_view name, bool loosely) {
  return is_named({path.begin(), path.end()}, name, loosely);
}

template <class Parameters>
struct Declaration {
  static constexpr Graph make() {
    Graph graph;
    declare_parameters<Parameters>(graph, [](int /*index*/) { return Ref{}; });
    return graph;
  }
};

template <bool IsKnown, Name Parameter>
constexpr auto check_name() {
  static_assert(IsKnown, "tgraph: the model has no parameter of this name.");
  return IsKnown;
}

/// The parameters of a struct, and those of them that some names choose.
template <class Parameters, Name... Names>
struct Chosen {
  static constexpr const auto& graph = Freezer<Declaration<Parameters>>::graph;
  static constexpr int count = graph.parameters.size();

  /// The first with that name, or `none`.
  static constexpr int find(std::string_view name, bool loosely) {
    for (int i = 0; i < count; ++i) {
      if (has_name(graph.parameters[i].path, name, loosely)) return i;
    }
    return none;
  }
  template <Name Parameter>
  static constexpr int number_of() {
    constexpr int found = find(Parameter.view(), false);
    return check_name<found != none, Parameter>() ? found : 0;
  }
  static constexpr bool has([[maybe_unused]] int i) {
    return (has_name(graph.parameters[i].path, Names.view(), true) || ...);
  }
  static constexpr bool check() { return (check_name<find(Names.view(), true) != none, Names>() && ...); }
};

template <class T, Index Count>
struct Pool {
  alignas(vector_bytes) T values[std::size_t{Count}] = {};
};
template <class T>
struct Pool<T, 0> {};

template <class T, Index Count>
[[gnu::always_inline]] constexpr T* first_in(Pool<T, Count>& pool) {
  return pool.values;
}
template <class T, Index Count>
[[gnu::always_inline]] constexpr const T* first_in(const Pool<T, Count>& pool) {
  return pool.values;
}

/// Where the parameters that `Held` choose lie, each element type by itself. With no names, all do.
template <class Parameters, Name... Held>
struct Packing {
  using Named = Chosen<Parameters, Held...>;
  static constexpr const auto& graph = Named::graph;
  static constexpr std::string_view unsized = [] {
    for (Id dim = 0; dim < graph.dims.size(); ++dim) {
      if (graph.dims[dim].fixed == 0) return graph.dims[dim].name;
    }
    return std::string_view("");
  }();
  static constexpr bool is_sound =
      Named::check() && check_static<unsized.empty() ? Refusal::Cause::none : Refusal::Cause::size,
                                     Name<unsized.size() + 1>(unsized)>();

  static constexpr bool holds(int i) { return sizeof...(Held) == 0 || Named::has(i); }
  static constexpr Index count(int i) {
    Index product = 1;
    for (const Id dim : graph.parameters[i].shape) product *= graph.dims[dim].fixed;
    return product;
  }
  /// The elements of that type before parameter `end`.
  static constexpr Index offset(DType dtype, int end = Named::count) {
    Index sum = 0;
    for (int i = 0; i < end; ++i) {
      if (holds(i) && graph.parameters[i].dtype == dtype)
        sum += round_up(count(i), vector_bytes / size_of(dtype));
    }
    return sum;
  }
  template <class... Ts>
  struct PoolsOf : Pool<Ts, offset(dtype_of<Ts>)>... {};
  using Pools = PoolsOf<f32, f64, i32, i64, bool>;
};

}  // namespace detail::fixed

/// The values of a parameter struct whose sizes are all static, inside the object itself. They are zero at
/// first.
///
/// With names, it holds only those parameters, and reads the others from the weights that it is made from. A
/// trainer leaves those alone, so they can be constants. A struct's name stands for its members.
template <class Parameters, detail::Name... Held>
class StaticWeights {
  using Packing = detail::fixed::Packing<Parameters, Held...>;
  static constexpr bool is_whole = sizeof...(Held) == 0;
  static_assert(Packing::is_sound || true);

 public:
  constexpr StaticWeights()
    requires is_whole
  = default;

  /// Starts from the values of `base`, which must outlive it.
  template <class Base>
    requires(!is_whole && std::is_lvalue_reference_v<Base> &&
             std::same_as<std::remove_cvref_t<Base>, StaticWeights<Parameters>>)
  constexpr explicit StaticWeights(Base&& base) : base_(&base) {
    [&]<int... I>(std::integer_sequence<int, I...>) {
      (start<I>(), ...);
    }(std::make_integer_sequence<int, Packing::Named::count>{});
  }

  /// A std::span of a parameter's elements, row-major, with the layers first if it is stacked.
  template <detail::Name Parameter>
  [[nodiscard]] constexpr auto at() & {
    return numbered<Packing::Named::template number_of<Parameter>()>();
  }
  template <detail::Name Parameter>
  [[nodiscard]] constexpr auto at() const& {
    return numbered<Packing::Named::template number_of<Parameter>()>();
  }
  template <detail::Name Parameter>
  void at() && = delete;

  /// For the library: by the order of declaration.
  template <int I>
  [[nodiscard, gnu::always_inline]] constexpr auto numbered() {
    return span_in<I>(*this);
  }
  template <int I>
  [[nodiscard, gnu::always_inline]] constexpr auto numbered() const {
    return span_in<I>(*this);
  }

 private:
  template <int I>
  [[gnu::always_inline]] static constexpr auto span_in(auto& self) {
    if constexpr (Packing::holds(I)) {
      constexpr DType dtype = Packing::graph.parameters[I].dtype;
      constexpr Index offset = Packing::offset(dtype, I);
      constexpr auto count = static_cast<std::size_t>(Packing::count(I));
      auto* const first = detail::fixed::first_in<detail::ElementOf<dtype>>(self.pools_) + offset;
      return std::span<std::remove_pointer_t<decltype(first)>, count>(first, count);
    } else {
      return self.base_->template numbered<I>();
    }
  }

  template <int I>
  constexpr void start() {
    if constexpr (Packing::holds(I)) std::ranges::copy(base_->template numbered<I>(), numbered<I>().begin());
  }

  struct Nothing {};
  typename Packing::Pools pools_;
  [[no_unique_address]] std::conditional_t<is_whole, Nothing, const StaticWeights<Parameters>*> base_ = {};
};

namespace detail::fixed {

/// How a static program reaches its weights, for each kind of them. `W` is const unless it trains.
template <class W, class Source>
class Reaching;

template <class W>
inline constexpr bool is_static_weights = false;
template <class Parameters, Name... Held>
inline constexpr bool is_static_weights<StaticWeights<Parameters, Held...>> = true;

template <class W, class Source>
  requires is_static_weights<std::remove_const_t<W>>
class Reaching<W, Source> {
 public:
  constexpr explicit Reaching(W& weights) : weights_(&weights) {}

  /// Of the element that has this row-major index. Those of its layer follow it.
  template <int Parameter>
  [[nodiscard, gnu::always_inline]] auto* address(Offset index) const {
    return weights_->template numbered<Parameter>().data() + index;
  }
  static void have_changed() {}

 private:
  W* weights_;
};

/// Whether weights of this type let a trainer change that parameter.
template <class W>
struct Holding {
  static constexpr bool has(int /*parameter*/) { return true; }
};
template <class Parameters, Name... Held>
struct Holding<StaticWeights<Parameters, Held...>> {
  static constexpr bool has(int parameter) { return Packing<Parameters, Held...>::holds(parameter); }
};

}  // namespace detail::fixed
}  // namespace tgraph
