// Tensors and kernel calls that run on a device and on the CPU, after which all their memory is compared.
#pragma once

#include <list>

#include "cpu/nests.hpp"
#include "support/library.hpp"

namespace conformance {

using nests::Random;
using tg::DType, tg::Index;
using tg::detail::Call, tg::detail::KernelKey, tg::detail::Nest;

template <class O>
KernelKey key_for(DType dtype = DType::f32) {
  return {tg::detail::op_info<O>.key, dtype, dtype};
}

/// Calls `visit(T{})` with the type in which `dtype` is stored.
auto with_stored(DType dtype, const auto& visit) {
  if (dtype == DType::bf16) return visit(tg::bf16{});
  if (dtype == DType::f16) return visit(tg::f16{});
  return tg::detail::with_element(dtype, visit);
}

inline double epsilon_of(DType dtype) {
  return dtype == DType::f64   ? 0x1p-52
         : dtype == DType::f32 ? 0x1p-23
         : dtype == DType::f16 ? 0x1p-10
                               : 0x1p-7;
}

/// A nest has one 16-bit type at most.
inline DType stored_as(DType dtype, unsigned seed, Random& random) {
  if (dtype != DType::f32 || seed % 3 == 0 || nests::one_in(random, 3)) return dtype;
  return seed % 3 == 1 ? DType::bf16 : DType::f16;
}

/// It has no margin, so that compute-sanitizer sees any overrun.
struct Array {
  DType dtype;
  std::vector<std::byte> bytes;

  [[nodiscard]] Index count() const { return std::ssize(bytes) / tg::detail::size_of(dtype); }
  std::byte* at(Index i) { return bytes.data() + i * tg::detail::size_of(dtype); }

  [[nodiscard]] long double get(Index i) const {
    return with_stored(
        dtype, [&]<class T>(T) -> long double { return +reinterpret_cast<const T*>(bytes.data())[i]; });
  }
  void set(Index i, float value) {
    with_stored(dtype, [&]<class T>(T) { *reinterpret_cast<T*>(at(i)) = static_cast<T>(value); });
  }
};

class Scene {
 public:
  explicit Scene(unsigned seed) : random(seed) {}

  /// Whole numbers; of a floating type, quarters of them. Every type holds those, and their sums are exact.
  Array& add(DType dtype, Index count, Index low = -12, Index high = 12) {
    Array& array = arrays_.emplace_back(
        Array{dtype, std::vector<std::byte>(static_cast<std::size_t>(count * tg::detail::size_of(dtype)))});
    const float unit = tg::detail::is_floating(tg::detail::compute_type(dtype)) ? 0.25F : 1;
    for (Index i = 0; i < count; ++i)
      array.set(i, dtype == DType::boolean ? float(nests::pick(random, 0, 1))
                                           : unit * float(nests::pick(random, low, high)));
    return array;
  }

  /// Gives a tensor of the nest memory, in a random layout.
  Array& attach(Nest& nest, int tensor, DType dtype, Index low = -12, Index high = 12) {
    const nests::Extent extent = nests::lay_out(nest, tensor, random);
    Array& array = add(dtype, extent.size, low, high);
    point(nest, tensor, array, extent.origin);
    return array;
  }

  static void point(Nest& nest, int tensor, Array& array, Index origin = 0) {
    if (tensor == nests::output) nest.out = array.at(origin);
    if (tensor != nests::output) nest.in[tensor] = array.at(origin);
    nest.stored[tensor == nests::output ? tg::detail::max_operands : tensor] = array.dtype;
  }

  void call(KernelKey key, const Call& call) { calls_.emplace_back(key, call); }

  /// The largest difference between the device and the CPU, relative to 1 + |the CPU's value|. A NaN or an
  /// infinity matches only its like. The arrays end with the CPU's values.
  double difference_on(tg::Accelerator& device) {
    const std::vector<Array> found = run_on(device);
    run_on_cpu();
    long double worst = 0;
    auto actual = found.begin();
    for (const Array& expected : arrays_) {
      for (Index i = 0; actual->bytes != expected.bytes && i < expected.count(); ++i) {
        const long double a = actual->get(i), e = expected.get(i);
        if (a == e || (std::isnan(a) && std::isnan(e))) continue;
        if (!std::isfinite(a - e)) return std::numeric_limits<double>::infinity();
        worst = std::max(worst, std::abs(a - e) / (1 + std::abs(e)));
      }
      ++actual;
    }
    return static_cast<double>(worst);
  }

  /// The arrays as the calls leave them on the device.
  std::vector<Array> run_on(tg::Accelerator& device) {
    std::vector<std::shared_ptr<void>> copies;
    for (const Array& array : arrays_) {
      copies.push_back(device.allocate(std::ssize(array.bytes), false, "a test"));
      device.transfer(copies.back().get(), array.bytes.data(), std::ssize(array.bytes));
    }
    const auto moved = [&](const void* data) -> void* {
      auto copy = copies.begin();
      for (const Array& array : arrays_) {
        const auto offset =
            reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(array.bytes.data());
        if (offset < array.bytes.size()) return static_cast<std::byte*>(copy->get()) + offset;
        ++copy;
      }
      return nullptr;
    };
    const auto queue = device.make_queue();
    queue->set_step(step_key, 1);
    queue->open();
    queue->group(chain_rank);
    std::vector<std::shared_ptr<void>> scratch;
    for (auto [key, call] : calls_) {
      for (const void*& in : call.nest.in) in = moved(in);
      call.nest.out = moved(call.nest.out);
      std::vector<tg::detail::RawView> results(call.results.begin(), call.results.end());
      for (auto& result : results) result.data = static_cast<std::byte*>(moved(result.data));
      call.results = results;
      call.queue = queue.get();
      const tg::detail::Candidates kernels(device.kernels(), "an op", key, tg::Device::cuda);
      call.scratch_bytes = kernels.scratch_bytes(call, 1);
      if (call.scratch_bytes > 0)
        call.scratch = static_cast<std::byte*>(
            scratch.emplace_back(device.allocate(call.scratch_bytes, false, "scratch")).get());
      kernels.choose(call).run(call);
    }
    queue->group(0);
    queue->close();
    queue->wait();
    fault = queue->fault();
    std::vector<Array> found(arrays_.begin(), arrays_.end());
    for (std::size_t i = 0; i < found.size(); ++i)
      device.transfer(found[i].bytes.data(), copies[i].get(), std::ssize(found[i].bytes));
    return found;
  }

  Random random;
  int chain_rank = 0;                      // if its calls are a chain, the number of its dimensions
  std::optional<tg::detail::Fault> fault;  // of the last run on a device

 private:
  static constexpr std::uint64_t step_key = 0x1234'5678'9abc'def0;

  /// With the kernels that tests/cpu holds to their references.
  void run_on_cpu() {
    using namespace tg::detail;
    nests::Backwards executor(1);
    for (auto [key, call] : calls_) {
      call.executor = &executor;
      call.key = random_bits(step_key, static_cast<std::uint64_t>(call.stream));
      const Candidates kernels(cpu::all_kernels(), "an op", key, tg::Device::cpu);
      call.scratch_bytes = kernels.scratch_bytes(call, 1);
      struct alignas(alignment) Line {
        std::byte bytes[alignment];
      };
      std::vector<Line> scratch(static_cast<std::size_t>(call.scratch_bytes / alignment + 1));
      call.scratch = scratch[0].bytes;
      kernels.choose(call).run(call);
    }
  }

  std::list<Array> arrays_;
  std::vector<std::pair<KernelKey, Call>> calls_;
};

/// Of dense matrices. A bit of `transposed` for each of the operands and the result.
inline Nest matrix_product(Index batch, Index m, Index n, Index k, unsigned transposed) {
  const bool a = (transposed & 1U) != 0, b = (transposed & 2U) != 0, c = (transposed & 4U) != 0;
  return {.loops = {{{batch}, {m * k, k * n}, m * n},
                    {{m}, {a ? 1 : k, 0}, c ? 1 : n},
                    {{n}, {0, b ? k : 1}, c ? m : 1},
                    {{k}, {a ? m : 1, b ? 1 : n}, 0}}};
}

}  // namespace conformance
