#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cache/storage.h"

namespace patchfeed {

// The memory in which workers resample, filter and decode, in pieces of one size. One piece is reserved, so work always
// goes on. The others are borrowed, up to half of the free budget over all pools; that decides how many workers serve
// these streams at once. Thread-safe. Make it with make_shared.
class ScratchPool : public std::enable_shared_from_this<ScratchPool> {
 public:
  // Each pool that borrows holds a copy of `pools`, which counts them. Throws kResources.
  ScratchPool(Storage& storage, int64_t bytes, std::shared_ptr<const void> pools);
  ~ScratchPool();

  // Uninitialised. It goes back when its last copy dies, which may call a waiter.
  using Lease = std::shared_ptr<const std::span<std::byte>>;
  using Waiter = std::function<void(Lease)>;
  // Never waits. If it returns null, any `waiter` gets a lease later, after those who asked before.
  Lease take(Waiter waiter);

 private:
  using Piece = std::shared_ptr<const Block>;

  Piece find_piece(size_t number);
  Lease lend(size_t number, Piece piece);
  void give_back(size_t number, Piece piece);
  [[nodiscard]] BlockKey key_of(size_t number) const { return {identity_, static_cast<int64_t>(number)}; }

  Storage& storage_;
  const int64_t bytes_;
  const std::shared_ptr<const void> pools_;
  const Digest identity_;
  Piece reserved_;  // number 0; the others are blocks of the cache
  std::mutex mutex_;
  std::vector<bool> lent_;
  std::deque<Waiter> waiters_;
};

}  // namespace patchfeed
