#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"

namespace patchfeed::slide {

// The maker of a slide that only OpenSlide reads rightly; empty for any other file.
std::string_view vendor_of(const Probe& probe);

// Every file that OpenSlide may read for a slide. It opens them by name, so here they are shown to lie under the roots.
struct SlideFiles {
  std::string path;                                                        // for OpenSlide
  std::vector<std::pair<std::string, std::shared_ptr<const File>>> named;  // the slide's own file first
  int64_t index_bytes = 0;                                                 // of those that it loads whole

  // Throws kAccess or kData.
  static SlideFiles of(const Probe& probe);
  // Throws unless each name still leads to the file that it did.
  void check_names(FileTable& files) const;
};

}  // namespace patchfeed::slide
