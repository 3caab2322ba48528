#pragma once

#include <memory>
#include <vector>

#include "formats/chunked_volume.h"
#include "formats/hdf5/dataset_pool.h"

namespace patchfeed::hdf5 {

// A dataset that is not one run of raw elements.
struct Dataset {
  ArrayName name;
  ArrayInfo info;                          // with the chunks to read it in
  Coords stored_shape;                     // which may end in padding
  std::vector<long double> other_missing;  // for with_missing_values()
  KnownFiles files;
  Element fill{};
  // Set if the library is asked only where chunks lie, and we read and decode them. Else it does all, under its lock.
  std::optional<std::vector<Codec>> codecs;
  std::shared_ptr<const File> chunk_file;
  bool raw_edge_chunks = false;
  int64_t open_bytes = 0;          // that the library takes while it is open and read
  int64_t source_chunk_bytes = 0;  // of a virtual dataset
};

// Call it outside any Session.
std::unique_ptr<Volume> make_dataset_volume(Storage& storage, std::shared_ptr<DatasetPool> pool, Dataset dataset);

}  // namespace patchfeed::hdf5
