#pragma once

#include <memory>
#include <string>

#include "cache/storage.h"
#include "catalog/source_spec.h"

// nnU-Net keeps the spacing of case_0000.tif, and of a label case.tif, in case.json beside it.
namespace patchfeed {

bool has_spacing_file(Storage& storage, const std::string& file);
// `volume`, with that spacing in place of its header's spacing and place. Throws kData.
std::shared_ptr<Volume> with_spacing_file(Storage& storage, const SourceSpec& source, const std::string& file,
                                          std::shared_ptr<Volume> volume);

}  // namespace patchfeed
