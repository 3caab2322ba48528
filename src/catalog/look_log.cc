#include "catalog/look_log.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/parallel.h"
#include "base/url.h"
#include "catalog/problem.h"

namespace patchfeed {
namespace {

// A look is this, then its path.
struct Head {
  uint64_t content = 0;
  uint64_t exact = 0;
  uint32_t path_bytes = 0;
  uint32_t is_listing = 0;
};

Look take_look(const Table& table, int64_t& offset) {
  const auto head = table.get<Head>(offset);
  const ByteRange path{offset + static_cast<int64_t>(sizeof head), head.path_bytes};
  offset = path.end();
  return {table.text(path), head.is_listing != 0, head.content, head.exact};
}

// Repeats looks. Most of a look's cost is in following the links on its way, so this does that once for each folder.
class Repeater {
 public:
  explicit Repeater(Storage& storage)
      : storage_(storage), recorder_([this](const Look& look) { answer_ = look.exact; }) {}

  bool holds(const Look& look, Heartbeat heartbeat) {
    if (!look.is_listing && succeeds([&] { look_quickly(look.path); }) && answer_ == look.exact) return true;
    const auto repeat = [&] {
      if (look.is_listing) storage_.files.list(look.path, [&](std::string_view) { heartbeat(); });
      if (!look.is_listing) storage_.files.look_at(look.path);
    };
    return succeeds(repeat) && answer_ == look.exact;
  }

 private:
  // Building the catalog anew meets a fault again, and knows what to say.
  static bool succeeds(FunctionRef<void()> step) {
    return attempt(
        {}, [](const Problem&) {}, step);
  }

  // It gives no answer where it cannot be sure.
  void look_quickly(const std::string& path) {
    answer_.reset();
    const std::string real_path = real_path_of(path, 2);
    if (real_path.empty()) return;
    storage_.files.watchdog().watch(
        path, [&] { LookRecorder::note(path, real_path, storage_.store->stat(real_path), false); });
  }

  // Goes up `levels` folders for one that the file table resolves. Empty where a link or an odd name is below that.
  std::string real_path_of(const std::string& path, int levels) {
    if (is_url(path)) return "";
    const size_t slash = path.rfind('/');
    if (slash == std::string::npos || slash == 0 || path.find_first_not_of('.', slash + 1) == std::string::npos)
      return "";
    const auto [folder, is_new] = real_folders_.try_emplace(path.substr(0, slash));
    if (is_new && levels > 1) folder->second = real_path_of(folder->first, levels - 1);
    if (is_new && folder->second.empty()) {
      succeeds([&, place = folder] { place->second = storage_.files.look_at(place->first).real_path; });
      answer_.reset();
    }
    if (folder->second.empty()) return "";
    const std::string real_path = folder->second + path.substr(slash);
    bool is_link = false;
    storage_.files.watchdog().watch(path, [&] { is_link = storage_.store->is_link(real_path); });
    return is_link ? "" : real_path;
  }

  Storage& storage_;
  std::optional<uint64_t> answer_;
  LookRecorder recorder_;
  std::map<std::string, std::string> real_folders_;  // empty for one that may not be read
};

}  // namespace

void append_look(std::string& log, const Look& look) {
  const Head head{look.content, look.exact, static_cast<uint32_t>(look.path.size()), look.is_listing ? 1U : 0U};
  log.append(reinterpret_cast<const char*>(&head), sizeof head).append(look.path);
}

bool looks_hold(Storage& storage, const Table& table, const ByteRange& log, int threads,
                FunctionRef<void(int64_t)> progress) {
  constexpr size_t kLooksAtOnce = 4096;
  std::atomic<bool> all = true;
  std::vector<Look> looks;
  for (int64_t offset = log.offset; all && offset < log.end(); looks.clear()) {
    const int64_t done = offset - log.offset;
    while (looks.size() < kLooksAtOnce && offset < log.end()) looks.push_back(take_look(table, offset));
    const int64_t runs = std::min<int64_t>(threads, std::ssize(looks));
    run_in_parallel(runs, threads, [&](int64_t run) {
      const auto heartbeat = [&] { progress(done); };
      Repeater repeater(storage);
      for (size_t i = looks.size() * run / runs; all && i < looks.size() * (run + 1) / runs; ++i) {
        heartbeat();
        if (!repeater.holds(looks[i], heartbeat)) all = false;
      }
    });
  }
  return all;
}

void require_same_files(const Table& table, const ByteRange& log, std::vector<Look> now) {
  // A stray file in a folder of slices changes nothing, and one slice more or less shows in the shape.
  std::erase_if(now, [](const Look& look) { return look.is_listing; });
  std::ranges::sort(now, {}, &Look::path);
  for (int64_t offset = log.offset; offset < log.end();) {
    const Look then = take_look(table, offset);
    if (then.is_listing) continue;
    auto look = std::ranges::lower_bound(now, then.path, {}, &Look::path);
    for (; look != now.end() && look->path == then.path; ++look) {
      if (look->content != then.content) fail_changed_since_opening(look->path);
    }
  }
}

void fail_changed_since_opening(const std::string& name) {
  fail(ErrorCode::kData, "{}: truncated, changed, removed or unreadable since it was opened; restore it and open again",
       name);
}

}  // namespace patchfeed
