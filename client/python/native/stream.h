#pragma once

#include <sys/types.h>

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "patchfeed/loader.h"

namespace patchfeed::python {

// A Loader that any thread may call or close. It never waits long for a batch, so signal handlers run between its
// calls and may use it too. Call it without the GIL.
class Stream {
 public:
  struct Step {
    std::optional<Batch> batch;
    bool ended = false;  // with no batch either, none has arrived yet: ask again
  };

  // `options.on_wait` runs only while opening.
  Stream(const Spec& spec, Options options);

  // One pass over an epoch, which starts at its first step().
  class Loop {
    friend class Stream;
    std::optional<Loader::Iterator> iterator_;
    bool ended_ = false;
  };
  Step step(Loop& loop, void* cuda_stream);

  // Throws kUsage once closed.
  void use(const std::function<void(Loader&)>& work);
  // Works after close() too.
  std::string state();
  // Does nothing in a forked child, or a second time.
  void close();

 private:
  std::unique_lock<std::mutex> lock();

  const pid_t owner_;
  std::mutex turnstile_;
  std::mutex mutex_;
  std::optional<Loader> loader_;
  std::string state_at_close_;
};

}  // namespace patchfeed::python
