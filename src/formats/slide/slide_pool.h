#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "base/budget.h"
#include "base/digest.h"
#include "base/function_ref.h"
#include "formats/slide/open_slide.h"

namespace patchfeed::slide {

// The slides that are open in OpenSlide. Each has a process, with a cache of tiles that cannot be made smaller, so only
// as many stay open as a quarter of the budget pays for, and always one. Thread-safe.
class SlidePool {
 public:
  // The one that all slides under `budget` share, while any of them holds it.
  static std::shared_ptr<SlidePool> of(Budget& budget);
  explicit SlidePool(Budget& budget) : budget_(budget) {}

  // Makes sure that a slide that takes `bytes` can be open. Throws kResources, naming `name`.
  void admit(int64_t bytes, const std::string& name);

  // Calls `work` with the slide of this version, which `open` opens if need be. It waits while others that are in use
  // take all the room. A slide whose work throws is closed, since OpenSlide's faults last.
  void use(const Digest& version, int64_t bytes, const std::string& name, FunctionRef<void(OpenSlide&)> open,
           FunctionRef<void(const OpenSlide&)> work);

 private:
  struct Entry {
    Digest version;
    int64_t bytes = 0;
    int users = 0;
    bool has_failed = false;
    std::mutex opening;
    std::unique_ptr<OpenSlide> slide;  // may be taken over from another entry
    bool is_open = false;
  };
  using Place = std::list<Entry>::iterator;

  Place take(const Digest& version, int64_t bytes);
  void give_back(Place entry, bool has_failed);
  // `spare` gets the process of a slide that had to go, since starting one takes longer than opening a slide.
  bool make_room(int64_t bytes, std::unique_ptr<OpenSlide>& spare);

  Budget& budget_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<Budget::Share> shares_;
  int64_t room_ = 0;
  int64_t taken_ = 0;
  std::list<Entry> entries_;  // the least recently used first
};

}  // namespace patchfeed::slide
