// What the law checker takes and gives, apart from the types of a function's tensors.
#pragma once

#include <functional>
#include <set>
#include <tgraph/core/entry.hpp>
#include <tgraph/core/view.hpp>
#include <tgraph/lower/registry.hpp>

namespace tgraph {

struct LawReport {
  /// The names of the ops whose kernels ran, those of the gradient too.
  std::set<std::string> checked;
  /// A sentence for each law that failed. It is empty if all is well.
  std::set<std::string> broken;
};

namespace detail {

/// Makes the function's result from these inputs, in that context.
using LawSubject = std::function<Ref(std::span<const Ref>)>;

struct LawSample {
  RawView view;
  InlineVector<DimSpec, max_rank> dims;
};

TGRAPH_ENTRY LawReport run_laws(Kernels kernels, Sizes sizes, LawSubject subject,
                                std::vector<LawSample> samples);

}  // namespace detail
}  // namespace tgraph
