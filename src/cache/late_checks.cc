#include "cache/late_checks.h"

#include <utility>

namespace patchfeed {
namespace {

thread_local LateChecks* current = nullptr;

}  // namespace

LateChecks::LateChecks() : outer_(std::exchange(current, this)) {}

LateChecks::~LateChecks() { current = outer_; }

void LateChecks::add(const File& file) {
  if (current == nullptr) return file.check_unchanged();
  if (file.is_ours()) return;
  std::shared_ptr<const File>& place = current->files_[file.version().low() % current->files_.size()];
  if (place.get() == &file) return;
  if (const auto earlier = std::exchange(place, file.shared_from_this())) earlier->check_unchanged();
}

void LateChecks::finish() {
  for (std::shared_ptr<const File>& place : files_) {
    if (const auto file = std::move(place)) file->check_unchanged();
  }
}

}  // namespace patchfeed
