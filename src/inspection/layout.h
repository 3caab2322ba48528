#pragma once

#include "cache/storage.h"
#include "inspection/dataset_json.h"

namespace patchfeed {

// How a folder holds its subjects. Patterns are absolute, and as a spec's paths.
struct Layout {
  std::string name;                 // such as "an nnU-Net raw dataset"
  std::vector<std::string> images;  // at least one
  std::string label;                // or empty
  bool images_are_certain = false;  // they are the channels of one image, and not merely what lay about
  DatasetJson described;
  std::vector<std::string> notes;  // what was left out
};

// `path` is a folder, or one container. Goes by names, but for a look into one container. Throws kData if it finds
// no arrays, or several datasets.
Layout recognize_layout(Storage& storage, const std::string& path);

}  // namespace patchfeed
