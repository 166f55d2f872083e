// A node's attributes are a small struct of its op's own. This holds any of them, in a form that constant
// evaluation can copy and compare.
#pragma once

#include <bit>
#include <tgraph/core/dim.hpp>

namespace tgraph::detail {

class Attributes {
  /// Converts to a member of any type.
  struct Word {
    std::int64_t bits;

    template <class T>
    constexpr operator T() const {  // NOLINT(google-explicit-constructor)
      if constexpr (std::same_as<T, double>) {
        return std::bit_cast<double>(bits);
      } else {
        return static_cast<T>(bits);
      }
    }
  };

  template <class T, class... Words>
  static consteval int count_members() {
    if constexpr (requires { T{Words{}..., Word{}}; }) {
      return count_members<T, Words..., Word>();
    } else {
      return sizeof...(Words);
    }
  }
  template <class T>
  static constexpr int members = count_members<T>();

  template <class T>
  static consteval std::uint64_t hash_of_name() {
    return key_of(__PRETTY_FUNCTION__);
  }
  template <class T>
  static constexpr std::uint64_t key = hash_of_name<T>();

 public:
  constexpr Attributes() = default;

  /// `T` has up to six members, which are integers, enums or doubles and have defaults.
  template <class T>
    requires std::is_aggregate_v<T>
  constexpr Attributes(const T& given) : key_(key<T>) {  // NOLINT(google-explicit-constructor)
    if constexpr (members<T> == 1) {
      const auto& [a] = given;
      hold(a);
    } else if constexpr (members<T> == 2) {
      const auto& [a, b] = given;
      hold(a, b);
    } else if constexpr (members<T> == 3) {
      const auto& [a, b, c] = given;
      hold(a, b, c);
    } else if constexpr (members<T> == 4) {
      const auto& [a, b, c, d] = given;
      hold(a, b, c, d);
    } else if constexpr (members<T> == 5) {
      const auto& [a, b, c, d, e] = given;
      hold(a, b, c, d, e);
    } else {
      const auto& [a, b, c, d, e, f] = given;
      hold(a, b, c, d, e, f);
    }
  }

  template <class T>
  [[nodiscard]] constexpr bool are() const {
    return key_ == key<T>;
  }

  /// The defaults, if they are of another type. So a pass can ask any node for what concerns it.
  template <class T>
  [[nodiscard]] constexpr T as() const {
    if (key_ != key<T>) return {};
    return [this]<int... I>(std::integer_sequence<int, I...>) {
      return T{Word{words_[I]}...};
    }(std::make_integer_sequence<int, members<T>>{});
  }

  friend constexpr bool operator==(const Attributes&, const Attributes&) = default;

 private:
  static constexpr std::int64_t bits_of(double member) { return std::bit_cast<std::int64_t>(member); }
  static constexpr std::int64_t bits_of(auto member) { return static_cast<std::int64_t>(member); }

  constexpr void hold(auto... member) {
    int at = 0;
    ((words_[at++] = bits_of(member)), ...);
  }

  std::uint64_t key_ = 0;
  std::int64_t words_[6] = {};
};

}  // namespace tgraph::detail
