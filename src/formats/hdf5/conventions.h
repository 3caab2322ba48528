#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/hdf5/library.h"
#include "formats/volume.h"

// What the programs that write HDF5 mean by their attributes and groups. Call these within a Session.
namespace patchfeed::hdf5 {

struct OpenDataset {
  Session& session;
  hid_t file;
  hid_t dataset;
  const ArrayName& name;
};

// Takes an `info` with the stored shape and encoding, and says what they mean. The shape may shrink, where its end is
// padding. Returns the further values that are missing, for with_missing_values().
std::vector<long double> read_conventions(const OpenDataset& open, ArrayInfo& info);

// The full resolution of an Imaris file that has one channel and one time.
std::optional<std::string> only_image(Session& session, hid_t file);

// For read_conventions(). Each of the two layouts gives false for a dataset that is not in it.
bool read_imaris(const OpenDataset& open, ArrayInfo& info);
bool read_big_data_viewer(const OpenDataset& open, ArrayInfo& info);

}  // namespace patchfeed::hdf5
