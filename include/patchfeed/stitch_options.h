#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "patchfeed/dtype.h"

namespace patchfeed {

// Later releases only append members.
struct StitchOptions {
  // "crop", "average", "hann" or "gaussian". By default gaussian for floats, and crop for whole numbers.
  std::string blend{};
  // "argmax" writes the number of the highest channel.
  std::string reduce{};
  // The output's. By default the prediction's; under argmax, uint8 if that holds the classes, else int32.
  std::string dtype{};
  // Whether an existing output may be replaced. Source data never is.
  bool overwrite = false;
  // For the blended values. What does not fit goes to a temporary file beside the output.
  std::string memory = "256MiB";
  // Under `shard: block`, a name that the ranks of this run share with no other run. By default the launcher's.
  std::string run{};
  // Keeps the outputs that are there, and goes on with a Zarr that an earlier attempt left unfinished. Seek the loader
  // to Stitcher::first_step().
  bool resume = false;
  // By default, warnings go to stderr.
  std::function<void(std::string_view message)> on_warning{};
};

// Borrowed host or GPU memory in C order: [rows, channels, *window], in which axes of length 1 may be left out.
struct Prediction {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  std::vector<std::int64_t> shape{};
};

}  // namespace patchfeed
