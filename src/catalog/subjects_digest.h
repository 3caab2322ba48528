#pragma once

#include "catalog/subject.h"

namespace patchfeed {

// What saved state knows a stream's subjects by, now and in the first release. Both digests are frozen.
struct SubjectsDigest {
  // Why the first release's windows were other than today's.
  enum Change : uint64_t {
    kPadding = 1,    // they covered the padding of an Imaris array
    kReference = 2,  // they followed the header of a source with `aligned: true`
    kChannels = 4,   // `whole` took a channel axis for space
  };

  Digest now;
  Digest former;
  uint64_t changes = 0;

  // Takes the subjects in their order.
  void add(const CatalogSpec& spec, const Subject& subject);
};

}  // namespace patchfeed
