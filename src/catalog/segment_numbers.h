#pragma once

#include <map>
#include <string>

#include "catalog/problem.h"
#include "catalog/subject.h"

namespace patchfeed {

// Finds label files that number their named segments differently, so that a class would change from subject to
// subject. One thread only.
class SegmentNumbers {
 public:
  // Compares the subject with those before it, and reports each of its arrays at most once.
  void add(const CatalogSpec& spec, const Subject& subject, ProblemSink sink);

 private:
  struct Seen {
    Segment segment;
    std::string file;
  };
  // Of one source, or one array of a stack.
  struct Known {
    std::map<std::string, Seen> by_name;
    std::map<std::pair<int64_t, int64_t>, Seen> by_number;
  };

  // The earlier segment that this one contradicts, or null.
  static const Seen* note(Known& known, const Seen& seen);

  std::map<std::pair<size_t, size_t>, Known> known_;
};

}  // namespace patchfeed
