#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "cache/storage.h"

namespace patchfeed {

// What a parser made of some files, kept in the block cache, so that it costs an open volume no memory. It is made
// again after an eviction, and never on a worker. Thread-safe. Own it through a shared_ptr.
class DerivedBytes : public std::enable_shared_from_this<DerivedBytes> {
 public:
  // Gives that many bytes, aligned to 8, to fill.
  using Room = FunctionRef<std::span<std::byte>(int64_t)>;
  // Calls its argument once. It may wait for a store.
  using Make = std::function<void(Room)>;

  struct Held {
    std::shared_ptr<const Block> block;
    std::string_view bytes;
  };

  // `version` covers all that the bytes depend on. `file` is one of those that `make` reads.
  DerivedBytes(Storage& storage, const Digest& version, std::shared_ptr<const File> file, Make make)
      : storage_(storage), key_{version, 0}, file_(std::move(file)), make_(std::move(make)) {}

  // It may throw NotFetched, kResources, and whatever `make` does.
  [[nodiscard]] Held get() const;
  void plan(ReadPlan& plan) const;

  [[nodiscard]] const File& file() const { return *file_; }
  [[nodiscard]] const Digest& version() const { return key_.owner; }

 private:
  [[nodiscard]] std::shared_ptr<const Block> find() const;
  [[nodiscard]] std::shared_ptr<const Block> load() const;
  [[nodiscard]] ReadPlan::Lookup lookup() const;

  Storage& storage_;
  const BlockKey key_;
  const std::shared_ptr<const File> file_;
  const Make make_;
  mutable std::mutex making_;
  mutable std::mutex mutex_;
  mutable std::weak_ptr<const Block> uncached_;  // where the cache had no room, for as long as somebody holds it
};

}  // namespace patchfeed
