// Finding a table in this process or on disk, and building it once where it is in neither.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/pending_file.h"
#include "catalog/table.h"
#include "catalog/table_folder.h"

namespace patchfeed {
namespace {

// One table of one Storage.
struct Shared {
  std::mutex mutex;  // held while it is checked or built
  std::weak_ptr<const Table> table;
  int64_t checked_from = 0;  // the tick at which that last began
};

int64_t tick() {
  static std::atomic<int64_t> ticks = 0;
  return ++ticks;
}

std::shared_ptr<Shared> shared_for(const Storage& storage, const std::string& name) {
  static std::mutex mutex;
  static std::map<std::pair<const Storage*, std::string>, std::weak_ptr<Shared>> all;
  const std::lock_guard lock(mutex);
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Shared>& known = all[{&storage, name}];
  std::shared_ptr<Shared> shared = known.lock();
  if (!shared) known = shared = std::make_shared<Shared>();
  return shared;
}

void wait_until(FunctionRef<bool()> done, Heartbeat heartbeat) {
  for (int pause = 1; !done(); pause = std::min(2 * pause, 32)) {
    heartbeat();
    std::this_thread::sleep_for(std::chrono::milliseconds(pause));
  }
}

// Spares other daemons from building the same table. Only an economy: it may fail.
Descriptor lock_table(const TableFolder& folder, const Digest& key, Heartbeat heartbeat) {
  Descriptor lock(open(folder.path_of(".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  struct flock range {};
  range.l_type = F_WRLCK;
  range.l_start = static_cast<off_t>(key.low() >> 34U);
  range.l_len = 1;
  const auto settled = [&] {
    return !lock || fcntl(lock.get(), F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
  };
  wait_until(settled, heartbeat);
  return lock;
}

Descriptor open_kept(const std::string& path) { return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)); }

bool serves(const TableRecipe& recipe, const Table& table) {
  return table.is_complete() && (!recipe.is_current || recipe.is_current(table));
}

std::shared_ptr<Table> find_kept(Storage& storage, const TableRecipe& recipe, const std::string& path) {
  Descriptor descriptor = open_kept(path);
  if (!descriptor) return nullptr;
  futimens(descriptor.get(), nullptr);  // trimming goes by mtime
  std::shared_ptr<Table> table = Table::open(storage, std::move(descriptor), path);
  return table && serves(recipe, *table) ? table : nullptr;
}

// Null if the folder cannot take it.
std::shared_ptr<Table> build_kept(Storage& storage, const TableRecipe& recipe, const std::string& path) try {
  PendingFile pending(path, 0600);
  if (!pending) return nullptr;
  TableFolder::label(pending.descriptor(), recipe.source);
  TableWriter writer(pending.descriptor());
  try {
    recipe.build(writer);
  } catch (...) {
    if (!writer.salvages()) throw;
    writer.finish();
    pending.publish();
    throw;
  }
  writer.finish();
  Descriptor descriptor = pending.publish();
  TableFolder(storage).trim();
  return descriptor ? Table::open(storage, std::move(descriptor), path) : nullptr;
} catch (const TableWriter::DiskFault&) {
  return nullptr;
}

std::shared_ptr<Table> build_unnamed(Storage& storage, const TableRecipe& recipe) {
  Descriptor descriptor = open_unnamed_file(temporary_folder());
  // A container may have no folder that it can write to.
  if (!descriptor) descriptor = Descriptor(memfd_create("patchfeed-table", MFD_CLOEXEC));
  const std::string name = fmt::format("the {} table of {}", recipe.kind, recipe.source);
  int fault = EIO;
  try {
    TableWriter writer(descriptor.get());
    recipe.build(writer);
    writer.finish();
    if (auto table = Table::open(storage, std::move(descriptor), name)) return table;
  } catch (const TableWriter::DiskFault& met) {
    fault = met.number;
  }
  fail(ErrorCode::kResources, "{}: needs disk space ({}: {}); free some, or give another --cache-dir", name,
       temporary_folder(), errno_text(fault));
}

std::shared_ptr<Table> find_or_build(Storage& storage, const TableRecipe& recipe, const std::string& name,
                                     Heartbeat heartbeat) {
  const TableFolder folder(storage);
  const bool keeps = storage.disk_cache.quota() > 0 && make_private_folder(folder.path());
  const Descriptor lock = keeps ? lock_table(folder, recipe.key, heartbeat) : Descriptor();
  std::shared_ptr<Table> table = find_kept(storage, recipe, folder.path_of(name));
  if (!table && keeps) table = build_kept(storage, recipe, folder.path_of(name));
  return table ? table : build_unnamed(storage, recipe);
}

}  // namespace

std::shared_ptr<const Table> require_table(Storage& storage, const TableRecipe& recipe, Heartbeat heartbeat) {
  const int64_t asked = tick();
  const std::string name = TableFolder::name_of(recipe.family, recipe.key, recipe.kind);
  const std::shared_ptr<Shared> shared = shared_for(storage, name);
  std::unique_lock lock(shared->mutex, std::defer_lock);
  wait_until([&] { return lock.try_lock(); }, heartbeat);

  // A check that began after this call did has seen every change that the caller can know of.
  std::shared_ptr<const Table> table = shared->table.lock();
  if (table && shared->checked_from > asked) return table;
  const int64_t began = tick();
  if (!table || !serves(recipe, *table)) {
    const std::shared_ptr<Table> found = find_or_build(storage, recipe, name, heartbeat);
    found->keep_hot(storage.budget);
    const auto owner = std::make_shared<std::pair<std::shared_ptr<Shared>, std::shared_ptr<Table>>>(shared, found);
    table = std::shared_ptr<const Table>(owner, found.get());
    shared->table = table;
  }
  shared->checked_from = began;
  return table;
}

std::vector<std::shared_ptr<const Table>> related_tables(Storage& storage, const Digest& family) {
  constexpr size_t kMostTables = 6;
  const TableFolder folder(storage);
  std::vector<std::shared_ptr<const Table>> tables;
  for (const TableFolder::Item& item : folder.list()) {
    if (tables.size() == kMostTables || !TableFolder::is_of_family(item.name, family)) continue;
    const std::string path = folder.path_of(item.name);
    if (auto table = Table::open(storage, open_kept(path), path)) tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace patchfeed
