#pragma once

#include <string>
#include <vector>

#include "base/box.h"
#include "patchfeed/dtype.h"

namespace patchfeed {

// One dense C-order tensor among a batch's bytes.
struct TensorLayout {
  std::string name;
  DType dtype = DType::kUInt8;
  Coords shape;
  int64_t offset = 0;

  [[nodiscard]] int64_t bytes() const { return shape.product() * size_of(dtype); }
};

struct BatchLayout {
  // What DLPack and CUDA's vector loads like.
  static constexpr int64_t kAlignment = 256;

  std::vector<TensorLayout> tensors;
  int64_t bytes = 0;
};

}  // namespace patchfeed
