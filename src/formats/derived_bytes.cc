#include "formats/derived_bytes.h"

#include <cstring>

#include "base/box.h"

namespace patchfeed {
namespace {

// A block starts with the number of bytes that follow.
constexpr int64_t kSizeBytes = sizeof(int64_t);

}  // namespace

DerivedBytes::Held DerivedBytes::get() const {
  std::shared_ptr<const Block> block = find();
  if (!block && NonBlocking::active()) throw NotFetched(lookup());
  if (!block) block = load();
  int64_t size = 0;
  std::memcpy(&size, block->memory.data(), kSizeBytes);
  const std::string_view bytes(reinterpret_cast<const char*>(block->memory.data() + kSizeBytes), size);
  return {std::move(block), bytes};
}

void DerivedBytes::plan(ReadPlan& plan) const {
  plan.blocks.push_back(key_);
  if (plan.blocks_only || find()) return;
  plan.lookups.push_back(lookup());
  plan.complete = false;
}

std::shared_ptr<const Block> DerivedBytes::find() const {
  if (std::shared_ptr<const Block> block = storage_.blocks.find(key_)) return block;
  const std::lock_guard lock(mutex_);
  return uncached_.lock();
}

std::shared_ptr<const Block> DerivedBytes::load() const {
  const std::lock_guard making(making_);
  if (std::shared_ptr<const Block> block = find()) return block;
  std::shared_ptr<Block> block;
  bool is_cached = false;
  make_([&](int64_t size) {
    const int64_t whole = round_up(kSizeBytes + size, page_size());
    block = storage_.blocks.allocate(whole);
    is_cached = block != nullptr;
    if (!is_cached) {
      block = std::make_shared<Block>();
      block->share = storage_.budget.reserve(whole, "reading " + file_->name());
      block->memory = Mapping::anonymous(whole);
    }
    std::memcpy(block->memory.data(), &size, kSizeBytes);
    return block->memory.bytes().subspan(kSizeBytes, size);
  });
  // What is cached under a version must come from that version.
  file_->check_unchanged();
  if (is_cached) {
    storage_.blocks.insert(key_, block);
  } else {
    const std::lock_guard lock(mutex_);
    uncached_ = block;
  }
  return block;
}

ReadPlan::Lookup DerivedBytes::lookup() const {
  return {file_->mount(), [weak = weak_from_this()]() -> std::shared_ptr<const File> {
            const std::shared_ptr<const DerivedBytes> self = weak.lock();
            if (!self) return nullptr;
            // The fetcher holds the file until the read is done, and with it the block.
            const auto both = std::make_shared<std::pair<std::shared_ptr<const Block>, std::shared_ptr<const File>>>(
                self->load(), self->file_);
            return {both, both->second.get()};
          }};
}

}  // namespace patchfeed
