#include "cache/late_checks.h"

#include <utility>

namespace patchfeed {

std::shared_ptr<const File>* LateChecks::Files::place_for(const File& file) {
  // By address, which spares a look at the file. Allocations are spaced evenly, so their bits are mixed.
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  size_t place = (reinterpret_cast<uintptr_t>(&file) * kGoldenRatio >> 32U) % places_.size();
  for (; places_[place]; place = (place + 1) % places_.size()) {
    if (places_[place].get() == &file) return &places_[place];
  }
  if (count_ == places_.size() * 3 / 4) return nullptr;
  ++count_;
  return &places_[place];
}

void LateChecks::Files::move_to(Files& other) {
  for (std::shared_ptr<const File>& file : places_) {
    if (std::shared_ptr<const File>* const place = file ? other.place_for(*file) : nullptr) *place = std::move(file);
  }
}

void LateChecks::Files::check() const {
  for (const std::shared_ptr<const File>& file : places_) {
    if (file) file->check_unchanged();
  }
}

LateChecks::Files*& LateChecks::of_this_thread() {
  thread_local Files* files = nullptr;
  return files;
}

void LateChecks::add(const File& file) {
  Files* const files = of_this_thread();
  // A remote file needs a check only from a thread that may wait, which the last part's may not.
  const bool is_put_off = files != nullptr && file.is_local() && !file.is_ours();
  std::shared_ptr<const File>* const place = is_put_off ? files->place_for(file) : nullptr;
  if (place == nullptr) return file.check_unchanged();
  if (!*place) *place = file.shared_from_this();
}

void LateChecks::run(FunctionRef<void()> part) {
  Files own;
  Files* const outer = std::exchange(of_this_thread(), &own);
  try {
    part();
  } catch (...) {
    of_this_thread() = outer;
    own.check();  // what it drew from them stays drawn
    throw;
  }
  of_this_thread() = outer;
  std::unique_lock lock(mutex_);
  own.move_to(files_);
  const Files all = --parts_left_ == 0 ? std::exchange(files_, {}) : Files();
  lock.unlock();
  own.check();
  all.check();
}

}  // namespace patchfeed
