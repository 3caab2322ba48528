#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "store/store.h"

namespace patchfeed {

// Files in memory, which count as remote, for tests. Each top folder is a mount. It must outlive its handles.
class MemoryStore final : public Store {
 public:
  enum class Call { kStat, kList, kOpen, kRead };
  // Runs at the start of each call, on the caller's thread. It may sleep, block or throw.
  using Interceptor = std::function<void(Call, const std::string& path)>;

  void put(const std::string& path, std::string bytes);
  void remove(const std::string& path);
  void intercept(Interceptor interceptor);

  [[nodiscard]] std::string resolve(const std::string& path) const override;
  [[nodiscard]] bool is_link(const std::string& /*path*/) const override { return false; }
  [[nodiscard]] FileStatus stat(const std::string& path) const override;
  void list(const std::string& folder, FunctionRef<void(std::string_view)> visit) const override;
  [[nodiscard]] std::unique_ptr<Handle> open(const std::string& path, const std::string& name) const override;

 private:
  class OpenFile;
  struct Content {
    std::shared_ptr<const std::string> bytes;
    FileStatus status;
  };

  void begin(Call call, const std::string& path) const;

  mutable std::mutex mutex_;
  std::map<std::string, Content> files_;
  int64_t clock_ = 0;
  Interceptor interceptor_;
};

}  // namespace patchfeed
