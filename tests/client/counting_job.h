#pragma once

#include "client/daemon_process.h"
#include "patchfeed/loader.h"
#include "support/arrays.h"

namespace patchfeed::test {

// 100 voxels that hold their own positions, streamed one voxel a row: so `x` must equal `center`.
class CountingJob {
 protected:
  CountingJob() { scratch.write("line.npy", Array::counting({100}, DType::kInt64).npy()); }

  [[nodiscard]] Spec spec(const std::string& rest = "batch: 8", const std::string& sampler = "{kind: dense}") const {
    return Spec::from_string(
        "sources: {a: {path: line.npy}}\nfields: {x: {source: a, size: [1]}}\nsampler: " + sampler + "\n" + rest,
        scratch.folder());
  }
  static Index values(const Tensor& tensor) {
    const auto all = tensor.values<const int64_t>();
    return {all.begin(), all.end()};
  }
  // The valid rows of one loop.
  static Index run(Loader& loader, int64_t max_steps = 1000) {
    Index all;
    for (const Batch& batch : loader) {
      for (int64_t row = 0; row < batch.size(); ++row) {
        if (batch["valid"].values<bool>()[row]) all.push_back(batch["x"].values<int64_t>()[row]);
      }
      if (--max_steps == 0) break;
    }
    return all;
  }

  Scratch scratch;
  DaemonProcess daemon;
};

}  // namespace patchfeed::test
