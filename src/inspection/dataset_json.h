#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/storage.h"

namespace patchfeed {

// What the dataset.json of nnU-Net or of the Medical Segmentation Decathlon says.
struct DatasetJson {
  std::string path;
  std::vector<std::string> channels;                    // their names, such as CT, which choose their normalisation
  std::map<int64_t, std::string> classes;               // without the background and nnU-Net's "ignore"
  std::optional<int64_t> ignore;                        // the label of what nobody has annotated
  std::map<std::string, std::vector<int64_t>> regions;  // those that join several classes
  int64_t highest_label = -1;                           // -1 if it lists none
  std::string file_ending;

  [[nodiscard]] bool lists(int64_t label) const { return label == 0 || label == ignore || classes.contains(label); }
};

// Throws kData if it cannot be read or is not JSON.
DatasetJson read_dataset_json(Storage& storage, const std::string& path);

// Finds the dataset.json that lists the labels of a file in labelsTr or labelsTs. One thread only.
class LabelLists {
 public:
  explicit LabelLists(Storage& storage) : storage_(storage) {}

  // Null if there is none that can be read and lists labels. The result lives as long as this does.
  const DatasetJson* find(const std::string& label_file);

 private:
  Storage& storage_;
  std::map<std::string, DatasetJson> by_folder_;
};

}  // namespace patchfeed
