// Picks tokens from their logits, as Hugging Face's `generate` does.
#pragma once

#include <tgraph/custom/custom_op.hpp>
#include <tgraph/nn/all.hpp>
#include <tgraph/nn/on_device.hpp>

namespace tgraph {

/// Each is a number or a Setting. They apply in this order.
struct SampleOptions {
  /// Divides the logits. 0 takes the likeliest.
  detail::OptionalScalar temperature = 1;
  /// Keeps this many of the likeliest. 0 keeps all.
  detail::OptionalScalar top_k = 0;
  /// Keeps the fewest of those that have this share of their probability.
  detail::OptionalScalar top_p = 1;
  /// Keeps those that are at least this share as likely as the likeliest.
  detail::OptionalScalar min_p = 0;
};

namespace detail {

inline Sampling sampling_of(const KernelCall& call, Index count) {
  const double temperature = call.attribute("temperature"), top_k = call.attribute("top_k"),
               top_p = call.attribute("top_p"), min_p = call.attribute("min_p");
  if (!(temperature >= 0 && top_k >= 0 && top_p >= 0 && top_p <= 1 && min_p >= 0 && min_p <= 1))
    fail("tgraph::sample: temperature is ", temperature, ", top_k ", top_k, ", top_p ", top_p, " and min_p ",
         min_p, ". None may be negative, nor the last two above 1.");
  if (count > std::numeric_limits<i32>::max()) fail("tgraph::sample: there are too many logits.");
  return {temperature, static_cast<Index>(std::min(top_k, static_cast<double>(count))), top_p, min_p};
}

[[noreturn]] inline void refuse_logits() {
  fail("tgraph::sample: the logits are not finite, or all are barred.");
}

template <class Vocab>
struct SampleKernel : OpKernel<f32> {
  /// How likely a token is beside the likeliest, and its index negated, so that the lower of two wins a tie.
  using Odds = std::pair<f32, i32>;

  static Index worker_bytes(const KernelCall& call) {
    return call.attribute("temperature") == 0
               ? 0
               : round_up(call.range<Vocab>().size * Index{sizeof(Odds)}, alignment);
  }
  static Index scratch_bytes(const KernelCall& call) {
    return std::min<Index>(call.workers(), call.items()) * worker_bytes(call);
  }

  static void run(const KernelCall& call) {
    const Sampling how = sampling_of(call, call.range<Vocab>().size);
    call.parallel_for(call.items(), [&](Index number, int worker) {
      const KernelCall item = call.item(number);
      const auto logits = item.input<f32>("logits");
      const Index count = logits.size(0), best = likeliest(logits);
      i64& chosen = item.output<i64>()() = best;
      if (how.temperature == 0) return;
      const auto odds_of = [&](Index i) {
        return Odds(
            std::exp(static_cast<f32>(std::max((logits(i) - double{logits(best)}) / how.temperature, -1e3))),
            static_cast<i32>(-i));
      };
      const std::span odds(
          reinterpret_cast<Odds*>(call.scratch().data() +
                                  (call.items() < call.workers() ? number : worker) * worker_bytes(call)),
          static_cast<std::size_t>(count));
      for (Index i = 0; Odds & each : odds) each = odds_of(i++);
      const std::span<Odds> kept = keep(odds, how.top_k, how.top_p, how.min_p);
      // In the order of the tokens, so that rounding in the logits seldom changes what a draw gives.
      if (how.top_k > 0 || how.top_p < 1) std::ranges::sort(kept, std::greater{}, &Odds::second);
      double left = total_of(kept) * double{item.input<f32>("draws")()};
      const auto found =
          std::ranges::find_if(kept, [&](Odds each) { return (left -= double{each.first}) < 0; });
      if (found != kept.end()) chosen = -found->second;
    });
  }

  static Index likeliest(const StridedView<const f32>& logits) {
    const f32* const data = logits.data();
    Index best = 0;
    f32 top = -std::numeric_limits<f32>::infinity();
    for (Index i = 0, step = logits.stride(0), count = logits.size(0); i < count && !std::isnan(top); ++i) {
      if (!(data[i * step] <= top)) top = data[(best = i) * step];
    }
    if (!std::isfinite(top)) refuse_logits();
    return best;
  }

  static double total_of(std::span<const Odds> odds) {
    double total = 0;
    for (const Odds& each : odds) total += double{each.first};
    return total;
  }

  static std::span<Odds> keep(std::span<Odds> odds, Index top_k, double top_p, double min_p) {
    if (top_k > 0 && top_k < std::ssize(odds)) {
      std::ranges::nth_element(odds, odds.begin() + top_k, std::greater{});
      odds = odds.first(static_cast<std::size_t>(top_k));
    }
    if (top_p < 1) {
      // A heap gives the likeliest first, with no sort of the long tail.
      double missing = top_p * total_of(odds);
      std::ranges::make_heap(odds);
      auto first = odds.end();
      do {
        std::pop_heap(odds.begin(), first);
        missing -= double{(--first)->first};
      } while (first != odds.begin() && missing > 0);
      odds = {first, odds.end()};
    }
    return {odds.begin(),
            std::ranges::remove_if(odds, [&](Odds each) { return double{each.first} < min_p; }).begin()};
  }
};

struct SampleOnDevice : DeviceKernel<f32> {
  static Index scratch_bytes(const KernelCall& call) {
    return call.attribute("temperature") == 0 ? 0 : call.items() * lines_of(call).count * Index{sizeof(f32)};
  }

  static void run(const KernelCall& call) {
    const LineSet lines = lines_of(call);
    queue_of(call).sample(lines, sampling_of(call, lines.count), call.scratch().data());
    if (std::ranges::count(downloaded(queue_of(call), tensors_of(call).outputs[0].view), -1) > 0)
      refuse_logits();
  }
};

template <class Vocab>
struct Sample : CustomOp {
  static constexpr std::string_view name = "sample";
  using inputs = std::tuple<In<"logits", Vocab>, In<"draws">>;
  using output = Out<>;
  using whole = std::tuple<Vocab>;
  template <class T>
  using element = i64;
  static constexpr OpAttributes attributes = {{"temperature", 1}, {"top_k", 0}, {"top_p", 1}, {"min_p", 0}};
  static constexpr auto kernels = boost::hana::tuple_t<SampleKernel<Vocab>, SampleOnDevice>;
};

}  // namespace detail

/// An index along `Vocab` for each row of logits. `draws` has a uniform number in [0, 1) for each, as from
/// `rand`. A logit of minus infinity bars its token, and any other that is not finite is an Error.
template <Dimension Vocab, class... Ds, class... Rows>
constexpr auto sample(Value<f32, Ds...> logits, Value<f32, Rows...> draws, const SampleOptions& options = {},
                      detail::Where where = detail::Where::current()) {
  return call<detail::Sample<Vocab>>(logits, draws,
                                     {{"temperature", options.temperature.value},
                                      {"top_k", options.top_k.value},
                                      {"top_p", options.top_p.value},
                                      {"min_p", options.min_p.value}},
                                     where);
}

/// The repetition penalty: where a token is `seen`, a positive logit is divided by it, and another
/// multiplied.
template <AnyValue V, class... Ds>
constexpr V penalize_repeats(V logits, Value<bool, Ds...> seen, Scalar auto penalty,
                             detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(logits), where);
  return tgraph::where(seen, tgraph::where(logits < 0, logits * penalty, logits / penalty), logits);
}

}  // namespace tgraph
