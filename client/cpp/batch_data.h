#pragma once

#include <memory>

#include "base/batch_layout.h"
#include "cuda/device_ring.h"

namespace patchfeed {

// What a batch's tensors share. It holds either host or device memory.
struct BatchData {
  BatchLayout layout;
  std::shared_ptr<std::byte> host;
  std::unique_ptr<DeviceBatch> device;
  // Of a batch on a device: a copy of the tensors from `subject` on, which say where its samples lie.
  std::shared_ptr<const BatchData> built_ins;

  [[nodiscard]] std::byte* bytes() const { return device ? device->data() : host.get(); }
};

}  // namespace patchfeed
