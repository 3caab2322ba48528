#pragma once

#include "base/digest.h"

namespace patchfeed {

struct BlockKey {
  Digest owner;  // identifies the content, so streams share blocks and a changed file gets new ones
  int64_t index = 0;
  bool operator==(const BlockKey&) const = default;

  struct Hash {
    size_t operator()(const BlockKey& key) const { return key.owner.low() + key.index * 0x9e3779b97f4a7c15; }
  };
};

}  // namespace patchfeed
