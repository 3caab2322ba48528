#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/budget.h"
#include "base/function_ref.h"
#include "store/roots.h"
#include "store/store.h"

namespace patchfeed {

struct RemoteOptions {
  // From PATCHFEED_REMOTE_TIMEOUT, PATCHFEED_INSTANCE_METADATA and PATCHFEED_FORBIDDEN_IS_ABSENT. Throws kUsage.
  static RemoteOptions from_environment();

  double timeout = 60;                           // seconds that a call may go without progress, its retries included
  bool instance_metadata = false;                // whether the machine's own identity may be used
  std::vector<std::string> forbidden_is_absent;  // prefixes under which 403 means that there is no such object
};

struct ObjectStatus {
  FileStatus::Kind kind = FileStatus::Kind::kAbsent;
  int64_t size = 0;
  std::string etag;  // or what the server has in its place; empty if nothing
  bool operator==(const ObjectStatus&) const = default;
};

// Since the store was made.
struct RemoteCounters {
  static constexpr std::array kLatencyBounds{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0};

  int64_t requests = 0;
  int64_t retries = 0;       // after a failure
  int64_t second_tries = 0;  // beside a request that was slow
  int64_t bytes = 0;         // received
  // Of the answered requests, the time to the first byte: its sum, and how many fell under each bound and above all.
  double latency_seconds = 0;
  std::array<int64_t, kLatencyBounds.size() + 1> latencies{};
};

// Objects in buckets and on web servers, by URL. Every call blocks, repeats what may pass, and throws an Error that
// names the URL and holds no secret. Call it from many threads to have many requests in flight. Thread-safe, and a
// forked child may go on using it.
class ObjectStore {
 public:
  // For any URL, with the environment's options.
  ObjectStore();
  // Connections are paid for from `budget`. It and `roots`, which confine redirects, must outlive the store.
  ObjectStore(const Roots& roots, Budget& budget, RemoteOptions options);
  ~ObjectStore();

  // The whole of a small object, or nothing if it is absent. Throws kData if it exceeds `limit` bytes.
  [[nodiscard]] std::optional<std::string> get(const std::string& url, int64_t limit = int64_t{1} << 30) const;
  // These two are for buckets. An object appears whole or not at all, and removing an absent one is no error.
  void put(const std::string& url, std::span<const std::byte> bytes) const;
  void remove(const std::string& url) const;

  struct Listed {
    std::string_view name;  // below the folder, with no slash at either end
    ObjectStatus status;    // its etag need not be the one that a read gives
  };
  enum class Depth { kChildren, kAll };
  // Page by page. A folder that is absent is empty. `visit` returns false to stop. Under kAll only objects are visited.
  // A web server's folder is listed from its index page, under kChildren only.
  void list(const std::string& folder, Depth depth, FunctionRef<bool(const Listed&)> visit) const;

  // Takes bytes of the object from an offset. It may be given the same ones again, but always the same status.
  using Sink = FunctionRef<void(const ObjectStatus&, int64_t offset, std::span<const std::byte>)>;
  // One request that tells what is at `url` and brings up to `size` bytes from `offset`. If the object is still
  // `known`, the server may send none. Whoever reads several ranges must compare their statuses.
  ObjectStatus read(const std::string& url, int64_t offset, int64_t size, Sink sink,
                    const ObjectStatus* known = nullptr) const;

  // Tells apart what one URL names under different endpoints and accounts. It holds no secret.
  [[nodiscard]] std::string location_of(const std::string& url) const;
  [[nodiscard]] const RemoteOptions& options() const;
  [[nodiscard]] RemoteCounters counters() const;
  // Gives the memory of connections that have been idle for a while back to the budget.
  void close_idle_connections() const;
  // Makes every call, under way or to come, throw kUnavailable within a fraction of a second.
  void cancel() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace patchfeed
