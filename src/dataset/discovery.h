#pragma once

#include <string>
#include <vector>

#include "dataset/source_spec.h"
#include "formats/volume.h"
#include "storage/storage.h"

namespace patchfeed {

bool has_id(const std::string& pattern);
ArrayName fill_in(const Roots& roots, const std::string& pattern, const std::string& id);

// The values of {id} in the sources' paths, in byte order. Throws kData if a pattern matches nothing, or lacks an id
// that another has and that is not `excluded`, or if no pattern has an excluded one. Where no path has {id} there is
// one subject, named after its first image's file.
std::vector<std::string> discover_subjects(Storage& storage, const std::vector<SourceSpec>& sources,
                                           Heartbeat heartbeat, const std::vector<std::string>& excluded = {});

}  // namespace patchfeed
