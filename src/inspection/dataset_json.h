#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace patchfeed {

// What the dataset.json of nnU-Net or of the Medical Segmentation Decathlon says.
struct DatasetJson {
  std::vector<std::string> channels;       // their names, such as CT
  std::map<int64_t, std::string> classes;  // without the background and nnU-Net's "ignore"
  int64_t highest_label = -1;              // -1 if it lists none
  std::string file_ending;
};

// Throws kData if it cannot be read or is not JSON.
DatasetJson read_dataset_json(const std::string& path);

}  // namespace patchfeed
