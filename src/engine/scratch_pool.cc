#include "engine/scratch_pool.h"

#include <algorithm>
#include <atomic>

namespace patchfeed {
namespace {

Digest new_identity() {
  static std::atomic<int64_t> pools = 0;
  return Digest().add("scratch").add(++pools);
}

}  // namespace

ScratchPool::ScratchPool(Storage& storage, int64_t bytes, std::shared_ptr<const void> pools)
    : storage_(storage), bytes_(bytes), pools_(std::move(pools)), identity_(new_identity()) {
  auto block = std::make_shared<Block>();
  block->share = storage.budget.reserve(bytes, "decoding chunks and transforming fields on one worker",
                                        "raise --memory, lower the fields' size, or store smaller chunks");
  block->memory = Mapping::anonymous(bytes);
  reserved_ = std::move(block);
}

ScratchPool::~ScratchPool() {
  for (size_t number = 1; number < lent_.size(); ++number) storage_.blocks.erase(key_of(number));
}

ScratchPool::Lease ScratchPool::take(Waiter waiter) {
  static const Lease nothing = std::make_shared<const std::span<std::byte>>();
  if (bytes_ == 0) return nothing;
  const std::lock_guard lock(mutex_);
  const size_t number = std::find(lent_.begin(), lent_.end(), false) - lent_.begin();
  Piece piece = find_piece(number);
  if (!piece) {
    if (waiter) waiters_.push_back(std::move(waiter));
    return nullptr;
  }
  lent_.resize(std::max(lent_.size(), number + 1));
  lent_[number] = true;
  return lend(number, std::move(piece));
}

ScratchPool::Piece ScratchPool::find_piece(size_t number) {
  if (number == 0) return reserved_;
  const int64_t share = storage_.budget.unreserved() / 2 / std::max<int64_t>(1, pools_.use_count() - 1);
  if (static_cast<int64_t>(number) > share / bytes_) return nullptr;
  if (Piece kept = storage_.blocks.find(key_of(number))) return kept;
  std::shared_ptr<Block> made = storage_.blocks.allocate(bytes_);
  if (made) storage_.blocks.insert(key_of(number), made, true);
  return made;
}

ScratchPool::Lease ScratchPool::lend(size_t number, Piece piece) {
  const auto* bytes = new std::span<std::byte>(piece->memory.bytes());
  return {bytes, [self = shared_from_this(), number, held = std::move(piece)](const auto* lent) mutable {
            delete lent;
            self->give_back(number, std::move(held));
          }};
}

void ScratchPool::give_back(size_t number, Piece piece) {
  std::unique_lock lock(mutex_);
  // A new stream may have taken the piece's memory meanwhile. The waiters then depend on the reserved one, which is
  // lent.
  piece.reset();
  if (!waiters_.empty()) piece = find_piece(number);
  if (!piece) {
    lent_[number] = false;
    return;
  }
  const Waiter waiter = std::move(waiters_.front());
  waiters_.pop_front();
  lock.unlock();
  waiter(lend(number, std::move(piece)));
}

}  // namespace patchfeed
