// Temperature, then top-k, then top-p, then min-p, in the order of Hugging Face's `generate`.
#include "sampling.hpp"

#include <algorithm>
#include <cmath>
#include <tgraph/core/error.hpp>
#include <utility>
#include <vector>

namespace gpt {

using tgraph::i64;

i64 sample(std::span<const float> logits, const Sampling& how, std::mt19937_64& random) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    tgraph::detail::fail("the model's logits are not finite.");
  const auto top = std::ranges::max_element(logits);
  if (how.temperature == 0) return top - logits.begin();

  // Ids are negated, so that the lower of two that are equally likely comes first.
  std::vector<std::pair<double, i64>> odds;
  odds.reserve(logits.size());
  for (const float logit : logits)
    odds.emplace_back(std::exp((logit - *top) / how.temperature), -std::ssize(odds));
  if (how.top_k > 0 && how.top_k < std::ssize(odds)) {
    std::ranges::nth_element(odds, odds.begin() + how.top_k, std::greater{});
    odds.resize(static_cast<std::size_t>(how.top_k));
  }
  double total = 0;
  for (const auto& entry : odds) total += entry.first;
  if (how.top_p < 1) {
    // A heap gives the likeliest first, with no sort of the long tail.
    std::ranges::make_heap(odds);
    auto kept = odds.end();
    const double enough = how.top_p * std::exchange(total, 0);
    do {
      std::pop_heap(odds.begin(), kept);
      total += (--kept)->first;
    } while (kept != odds.begin() && total < enough);
    odds.erase(odds.begin(), kept);
  }
  std::erase_if(odds, [&](const auto& entry) {
    total -= entry.first < how.min_p ? entry.first : 0;
    return entry.first < how.min_p;
  });
  double left = total * std::generate_canonical<double, 53>(random);
  const auto chosen =
      std::ranges::find_if(odds, [&](const auto& entry) { return (left -= entry.first) < 0; });
  return chosen == odds.end() ? top - logits.begin() : -chosen->second;
}

}  // namespace gpt
