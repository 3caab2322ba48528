#pragma once

#include <string>
#include <vector>

#include "cache/storage.h"

namespace patchfeed {

// A MONAI datalist, or a Decathlon's dataset.json, as a table. Its columns are the entries' keys, then `section` with
// the name of the entry's list, and `part` with that name as a spec's parts have it. A list of paths under the key
// `image` gives the columns image_0, image_1 and so on.
struct Datalist {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
  std::vector<std::string> sections;
  Budget::Share share;
};

// By its content.
bool is_datalist(const File& file);
// Throws kData, or kResources.
Datalist read_datalist(const File& file, Budget& budget);

}  // namespace patchfeed
