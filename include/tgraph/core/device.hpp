// Where kernels run.
#pragma once

#include <cstdint>
#include <string_view>

namespace tgraph {

enum class Device : std::uint8_t { cpu, cuda };

namespace detail {
constexpr std::string_view name_of(Device device) { return device == Device::cpu ? "cpu" : "cuda"; }
}  // namespace detail

}  // namespace tgraph
