// Checks a function's gradient against finite differences, and the laws of each op in it.
#pragma once

#include <tgraph/autodiff/grad.hpp>
#include <tgraph/eager/law_report.hpp>
#include <tgraph/eager/node_laws.hpp>

namespace tgraph::detail {

class LawCheck {
 public:
  LawCheck(Kernels kernels, Sizes sizes, LawSubject subject, std::vector<LawSample> samples)
      : kernels_(kernels),
        options_{.sizes = std::move(sizes), .threads = 1},
        subject_(std::move(subject)),
        samples_(std::move(samples)) {}

  LawReport run() && {
    EagerContext context(kernels_, options_);
    std::vector<Ref> inputs;
    const Ref loss = weighted_sum(context, inputs);
    Table<Id> wanted;
    std::vector<std::size_t> numbers;
    for (std::size_t i = 0; i < inputs.size() && loss.id != none; ++i) {
      if (inputs[i].dtype() != DType::f64) continue;
      wanted.add(inputs[i].id);
      numbers.push_back(i);
    }
    const Table<Id> found = wanted.empty() ? wanted : gradients(loss, wanted);
    for (int k = 0; k < found.size(); ++k) {
      const std::size_t i = numbers[static_cast<std::size_t>(k)];
      const Ref gradient = found[k] == none ? zeros_like(inputs[i]) : context[found[k]];
      const Numbers slopes = differences(i);
      if (!std::ranges::all_of(slopes, [](double slope) { return std::isfinite(slope); })) {
        report_.broken.insert(text("the result is not finite near this sample, so the gradient of input ", i,
                                   " was not checked"));
      } else if (!agree(slopes, numbers_of(context.held(gradient.id).view), 1e-6)) {
        report_.broken.insert(text("the gradient of input ", i, " differs from finite differences"));
      }
    }
    for (Id id = 0; id < context.graph.size(); ++id) {
      if (!is_computed(context.graph[id]) || is_call(context.graph[id])) continue;
      report_.checked.emplace(context.graph[maker_of(context.graph, id)].op->name);
      NodeLaws(context, id, report_.broken).check();
    }
    return std::move(report_);
  }

 private:
  /// Of the result, with random weights, so that no error in a gradient cancels. None unless that is f64.
  Ref weighted_sum(EagerContext& context, std::vector<Ref>& inputs) const {
    for (const LawSample& sample : samples_) inputs.push_back(context.adopt(sample.view, sample.dims));
    const Ref result = subject_(inputs);
    if (result.dtype() != DType::f64) return {};
    return product(result, 0.5 + uniform_like(result, random_key(context)), {});
  }

  /// Central differences.
  [[nodiscard]] Numbers differences(std::size_t input) const {
    constexpr double step = 1e-6;
    const RawView& view = samples_[input].view;
    Numbers slopes;
    for (double& x :
         std::span(reinterpret_cast<double*>(view.data), static_cast<std::size_t>(view.count()))) {
      const auto loss_at = [&, was = x](double shift) {
        x = was + shift;
        EagerContext context(kernels_, options_);
        std::vector<Ref> inputs;
        const double loss = numbers_of(context.held(weighted_sum(context, inputs).id).view)[0];
        x = was;
        return loss;
      };
      slopes.push_back((loss_at(step) - loss_at(-step)) / (2 * step));
    }
    return slopes;
  }

  Kernels kernels_;
  Options options_;
  LawSubject subject_;
  std::vector<LawSample> samples_;
  LawReport report_;
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)
TGRAPH_ENTRY LawReport run_laws(Kernels kernels, Sizes sizes, LawSubject subject,
                                std::vector<LawSample> samples) {
  return LawCheck(kernels, std::move(sizes), std::move(subject), std::move(samples)).run();
}
// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
