// The types that an op object takes and returns.
#pragma once

#include <ranges>
#include <tgraph/eager/prepared_call.hpp>

namespace tgraph {

/// Stands for a tensor where only its shape is needed.
template <Element T, Dimension... Ds>
struct TensorShape {
  std::array<Index, sizeof...(Ds)> sizes;
};

namespace detail {

template <class T, bool Writable, bool Distributed, class... Ds>
struct ArgumentTraits {
  using AsValue = Value<T, Ds...>;
  static constexpr bool is_writable = Writable;
  static constexpr bool is_distributed = Distributed;
  static constexpr bool is_list = false;
  static_assert(!(Ds::spec.is_local || ...), "tgraph::OpObject: it takes no LocalOf dimension. Use Eager.");

  static Passed pass(const std::array<Index, sizeof...(Ds)>& sizes, std::span<const T> values) {
    return {&tensor_kind<T, Ds...>, sizes.data(), nullptr,
            reinterpret_cast<std::byte*>(const_cast<T*>(values.data())),
            static_cast<Index>(values.size_bytes())};
  }
};

/// `A` has no reference, and is const if the argument is.
template <class A, class Plain = std::remove_const_t<A>>
struct ArgumentOf;

template <class A, class T, class... Ds>
struct ArgumentOf<A, Tensor<T, Ds...>> : ArgumentTraits<T, !std::is_const_v<A>, false, Ds...> {
  static Passed of(const A& tensor) { return ArgumentOf::pass(tensor.sizes(), tensor.values()); }
};

template <class A, class T, class... Ds>
struct ArgumentOf<A, TensorView<T, Ds...>>
    : ArgumentTraits<std::remove_const_t<T>, !std::is_const_v<T>, false, Ds...> {
  static Passed of(const A& view) { return ArgumentOf::pass(view.sizes(), view.values()); }
};

template <class A, class T, class... Ds>
struct ArgumentOf<A, DistTensor<T, Ds...>> : ArgumentTraits<T, !std::is_const_v<A>, true, Ds...> {
  static Passed of(const A& tensor) {
    Passed passed = ArgumentOf::pass(tensor.local_sizes(), tensor.local_values());
    passed.sharding = &DistAccess::sharding(tensor);
    return passed;
  }
};

template <class A, class T, class... Ds>
struct ArgumentOf<A, TensorShape<T, Ds...>> : ArgumentTraits<T, true, false, Ds...> {
  static constexpr bool is_shape = true;
  static Passed of(const A& shape) {
    checked_count<Ds...>(shape.sizes);
    return ArgumentOf::pass(shape.sizes, {});
  }
};

/// The tensors of a variadic input, in a number that only the run knows.
template <class A, std::ranges::contiguous_range List>
struct ArgumentOf<A, List> : ArgumentOf<const std::ranges::range_value_t<List>> {
  static constexpr bool is_list = true;
};

template <class A>
using Arg = ArgumentOf<std::remove_reference_t<A>>;

/// Calls `use(span)` with the arguments in their order, lists spread out.
template <class... As>
[[gnu::always_inline]] inline auto with_passed(const auto& use, const As&... arguments) {
  if constexpr (!(Arg<As>::is_list || ...)) {
    const std::array<Passed, sizeof...(As)> passed{Arg<As>::of(arguments)...};
    return use(std::span<const Passed>(passed));
  } else {
    // The thread lends its memory out, so that a warm call allocates none even if a kernel makes a call
    // itself.
    thread_local std::vector<Passed> spare;
    struct Loan {
      std::vector<Passed> passed = std::move(spare);
      ~Loan() { spare = std::move(passed); }
    } loan;
    loan.passed.clear();
    const auto add = [&]<class A>(const A& argument) {
      if constexpr (Arg<A>::is_list) {
        if (std::ranges::empty(argument))
          fail("tgraph::OpObject: a variadic input needs at least one tensor.");
        for (const auto& tensor : argument) loan.passed.push_back(Arg<A>::of(tensor));
      } else {
        loan.passed.push_back(Arg<A>::of(argument));
      }
    };
    (add(arguments), ...);
    return use(std::span<const Passed>(loan.passed));
  }
}

/// A result that the call makes.
template <class V, bool Distributed>
struct Made;

template <class T, class... Ds, bool Distributed>
struct Made<Value<T, Ds...>, Distributed> {
  static constexpr const TensorKind* kind = &tensor_kind<T, Ds...>;
  using Type = std::conditional_t<Distributed, DistTensor<T, Ds...>, Tensor<T, Ds...>>;

  std::optional<Type> tensor;
  std::shared_ptr<const Sharding> sharding;

  static std::byte* make(void* owner, const Extents& sizes) {
    Made& made = *static_cast<Made*>(owner);
    if constexpr (Distributed) {
      return Arg<Type>::of(made.tensor.emplace(DistAccess::make<Type>(std::move(made.sharding), sizes))).data;
    } else {
      return Arg<Type>::of(made.tensor.emplace(to_array<sizeof...(Ds)>(sizes))).data;
    }
  }

  /// `owner` is a Tensor, which keeps its memory if it has these sizes already.
  static std::byte* resize(void* owner, const Extents& sizes) {
    auto& tensor = *static_cast<Tensor<T, Ds...>*>(owner);
    if (const auto wanted = to_array<sizeof...(Ds)>(sizes); tensor.sizes() != wanted)
      tensor = Tensor<T, Ds...>(wanted);
    return reinterpret_cast<std::byte*>(tensor.values().data());
  }
};

}  // namespace detail
}  // namespace tgraph
