// Parameter structs: structs of Values, reflected with Hana, that may nest, lie in arrays and be stacked over
// layers.
#pragma once

#include <array>
#include <boost/hana/accessors.hpp>
#include <boost/hana/concept/struct.hpp>
#include <boost/hana/define_struct.hpp>
#include <boost/hana/first.hpp>
#include <boost/hana/for_each.hpp>
#include <boost/hana/second.hpp>
#include <boost/hana/string.hpp>
#include <boost/hana/unpack.hpp>
#include <tgraph/graph/value.hpp>

namespace tgraph {
namespace detail {
template <class Block>
constexpr Block layer_of(const Block& stacked, Index index, Where where);
}  // namespace detail

/// One `Block` of parameters for each index of `Layer`. `repeat` hands them out a layer at a time.
template <Dimension Layer, class Block>
class Stacked {
 public:
  using layer_type = Layer;
  using block_type = Block;

  /// The parameters of one layer.
  constexpr Block operator[](detail::Located<Index> index) const {
    return detail::layer_of(stacked_, index.value, index.where);
  }

 private:
  friend struct detail::Access;
  Block stacked_;  // each handle holds a node with `Layer` before the dimensions that its type names
};

namespace detail {

template <class S>
inline constexpr bool is_stacked = false;
template <class Layer, class Block>
inline constexpr bool is_stacked<Stacked<Layer, Block>> = true;

template <class S>
concept ParameterStruct = boost::hana::Struct<S>::value;

template <class S>
inline constexpr bool is_tuple = false;
template <class... Parts>
inline constexpr bool is_tuple<std::tuple<Parts...>> = true;

/// Its parts are named by their numbers.
template <class S>
inline constexpr bool is_list = is_tuple<S>;
template <class Part, std::size_t Count>
inline constexpr bool is_list<std::array<Part, Count>> = true;

/// Calls `visit(part<0>, part<1>, ...)`, with each as a `std::type_identity`. An array has one for all.
template <class List>
constexpr auto with_part_types(const auto& visit) {
  if constexpr (is_tuple<List>) {
    return [&]<class... Parts>(std::type_identity<std::tuple<Parts...>> /*list*/) {
      return visit(std::type_identity<Parts>{}...);
    }(std::type_identity<List>{});
  } else {
    return visit(std::type_identity<typename List::value_type>{});
  }
}

template <std::size_t Number>
inline constexpr auto digits_of = [] {
  InlineVector<char, 20> digits;
  for (std::size_t rest = Number; rest > 0 || digits.empty(); rest /= 10)
    digits.insert(0, static_cast<char>('0' + rest % 10));
  return digits;
}();

/// A Value, or anything that holds some as a parameter struct may.
template <class S>
inline constexpr bool is_tree = AnyValue<S> || is_stacked<S> || ParameterStruct<S>;
template <class... Parts>
inline constexpr bool is_tree<std::tuple<Parts...>> = sizeof...(Parts) > 0 && (is_tree<Parts> && ...);
template <class Part, std::size_t Count>
inline constexpr bool is_tree<std::array<Part, Count>> = is_tree<Part>;

template <class Tree>
constexpr auto check_parameters() {
  if constexpr (is_stacked<Tree>) {
    return check_parameters<typename Tree::block_type>();
  } else if constexpr (is_list<Tree>) {
    return with_part_types<Tree>(
        [](auto... parts) { return (check_parameters<typename decltype(parts)::type>() && ...); });
  } else if constexpr (ParameterStruct<Tree>) {
    return boost::hana::unpack(boost::hana::accessors<Tree>(), [](auto... members) {
      return (check_parameters<std::remove_cvref_t<decltype(boost::hana::second(members)(Tree{}))>>() && ...);
    });
  } else {
    static_assert(AnyValue<Tree>,
                  "tgraph: a model's argument or parameter must be a Value, a Stacked, or a struct of those "
                  "defined with BOOST_HANA_DEFINE_STRUCT.");
    return AnyValue<Tree>;
  }
}

/// The members of a struct that are known for statistics before any model has assigned them.
template <class S>
struct StatisticsOf {
  static constexpr bool has(std::string_view /*member*/) { return false; }
};

/// Where a leaf stands in a parameter struct.
struct LeafPlace {
  Path path;
  InlineVector<DimSpec, max_rank> layers = {};  // of the Stacked members around it, outermost first
  InlineVector<std::uint64_t, max_rank> stacks =
      {};  // tell those members from others over the same dimension
  bool is_statistic = false;
};

/// Calls `visit(value, place)` for each Value in `tree`, in the order of declaration.
template <class Tree, class Visit>
constexpr void for_each_leaf(Tree& tree, const Visit& visit, LeafPlace place = {}) {
  if constexpr (AnyValue<Tree>) {
    visit(tree, place);
  } else if constexpr (is_stacked<Tree>) {
    place.layers.push_back(Tree::layer_type::spec);
    std::uint64_t key = 0;
    for (const std::string_view part : place.path) key = key * 31 + key_of(part);
    place.stacks.push_back(key);
    for_each_leaf(Access::block(tree), visit, place);
  } else if constexpr (is_list<Tree>) {
    [&]<std::size_t... K>(std::index_sequence<K...> /*all*/) {
      place.path.push_back({});
      ((place.path.back() = {digits_of<K>.begin(), digits_of<K>.end()},
        for_each_leaf(std::get<K>(tree), visit, place)),
       ...);
    }(std::make_index_sequence<std::tuple_size_v<Tree>>{});
  } else if constexpr (check_parameters<Tree>()) {
    boost::hana::for_each(boost::hana::accessors<Tree>(), [&](auto member) {
      LeafPlace inner = place;
      inner.path.push_back(boost::hana::first(member).c_str());
      inner.is_statistic = StatisticsOf<Tree>::has(inner.path.back());
      for_each_leaf(boost::hana::second(member)(tree), visit, inner);
    });
  }
}

template <class Tree>
constexpr int leaf_count() {
  Tree tree{};
  int count = 0;
  for_each_leaf(tree, [&count](const auto& /*leaf*/, const LeafPlace& /*place*/) { ++count; });
  return count;
}

/// The dimensions of every leaf and every Stacked in `Tree`, with repeats.
template <class Tree>
constexpr auto dims_in() {
  if constexpr (AnyValue<Tree>) {
    return typename Tree::dims{};
  } else if constexpr (is_stacked<Tree>) {
    return decltype(Dims<typename Tree::layer_type>{} + dims_in<typename Tree::block_type>()){};
  } else if constexpr (is_list<Tree>) {
    return with_part_types<Tree>([](auto... parts) {
      return decltype((Dims<>{} + ... + dims_in<typename decltype(parts)::type>())){};
    });
  } else if constexpr (ParameterStruct<Tree>) {
    return boost::hana::unpack(boost::hana::accessors<Tree>(), [](auto... members) {
      return decltype((Dims<>{} + ... +
                       dims_in<std::remove_cvref_t<decltype(boost::hana::second(members)(Tree{}))>>())){};
    });
  } else {
    return Dims<>{};
  }
}

/// A leaf's dimensions as they are stored: its layers, then its own.
template <class T, class... Ds>
constexpr InlineVector<DimSpec, max_rank> stored_dims(const Value<T, Ds...>& /*leaf*/,
                                                      const LeafPlace& place) {
  InlineVector<DimSpec, max_rank> dims = place.layers;
  (dims.push_back(Ds::spec), ...);
  return dims;
}

}  // namespace detail
}  // namespace tgraph
