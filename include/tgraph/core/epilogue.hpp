// What a product does with each block of its result, while that is in cache.
#pragma once

#include <span>
#include <tgraph/core/dtype.hpp>

namespace tgraph::detail {

class Epilogue {
 public:
  /// The `width` elements from each `first + rows[i]` of the result are final. Any worker may call it.
  virtual void finish(Index first, std::span<const Index> rows, Index width) const = 0;

  /// A kernel sets it if it will call `finish` for all its result. Otherwise the caller does the work later.
  bool is_taken = false;

 protected:
  Epilogue() = default;
  Epilogue(const Epilogue&) = default;
  Epilogue& operator=(const Epilogue&) = default;
  ~Epilogue() = default;
};

}  // namespace tgraph::detail
