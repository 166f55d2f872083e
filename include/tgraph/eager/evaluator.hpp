// What `Eager` needs of the context that computes each op as it is emitted.
#pragma once

#include <tgraph/bind/runner.hpp>
#include <tgraph/eager/dist_tensor.hpp>

namespace tgraph::detail {

class Evaluator : public Context {
 public:
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  virtual ~Evaluator() = default;

  /// The same, with no values. Kernels keep their state.
  [[nodiscard]] virtual std::unique_ptr<Evaluator> successor() const = 0;

  /// A node for memory that the caller keeps alive: all of a tensor, or with a `sharding` this rank's piece.
  virtual Ref adopt(const RawView& view, const InlineVector<DimSpec, max_rank>& dims,
                    const Sharding* sharding, const Store* weights) = 0;
  virtual void keep(std::shared_ptr<const void> owner) = 0;

  /// The whole of it, dense, and valid for as long as the context. Collective if it is distributed.
  virtual RawView dense(Ref ref) = 0;

  /// This rank's piece, dense, and where it lies.
  virtual std::pair<RawView, Sharding> piece(Ref ref) = 0;

 protected:
  Evaluator() = default;
};

TGRAPH_ENTRY std::unique_ptr<Evaluator> make_evaluator(Kernels kernels, const Options& options);

}  // namespace tgraph::detail
