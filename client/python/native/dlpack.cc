#include "dlpack.h"

#include <dlpack/dlpack.h>

namespace patchfeed::python {
namespace {

// DLPack 1.0's DLManagedTensorVersioned, which Debian's header predates.
struct VersionedTensor {
  uint32_t major = 1;
  uint32_t minor = 0;
  void* manager_ctx = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  uint64_t flags = 0;
  DLTensor dl_tensor{};
};

VersionedTensor* as_versioned(DLManagedTensor* legacy) {
  const auto deleter = [](VersionedTensor* self) {
    auto* const inner = static_cast<DLManagedTensor*>(self->manager_ctx);
    inner->deleter(inner);
    delete self;
  };
  return new VersionedTensor{.manager_ctx = legacy, .deleter = deleter, .dl_tensor = legacy->dl_tensor};
}

template <typename Managed>
nanobind::object capsule_of(Managed* managed) {
  static constexpr const char* kName = std::is_same_v<Managed, VersionedTensor> ? "dltensor_versioned" : "dltensor";
  PyObject* const capsule = PyCapsule_New(managed, kName, [](PyObject* self) {
    // A consumer renames the capsule when it takes the tensor over.
    if (PyCapsule_IsValid(self, kName) == 0) return;
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(self, kName));
    unused->deleter(unused);
  });
  if (capsule != nullptr) return nanobind::steal(capsule);
  managed->deleter(managed);
  throw nanobind::python_error();
}

}  // namespace

nanobind::object dlpack_capsule(const Tensor& tensor, int64_t first_row, int64_t rows, bool versioned) {
  if (first_row < 0 || rows < 0 || rows > tensor.shape()[0] - first_row) throw nanobind::index_error("no such rows");
  DLManagedTensor* const managed = tensor.to_dlpack();
  DLTensor& view = managed->dl_tensor;
  view.data = static_cast<std::byte*>(view.data) + first_row * view.strides[0] * size_of(tensor.dtype());
  view.shape[0] = rows;
  return versioned ? capsule_of(as_versioned(managed)) : capsule_of(managed);
}

}  // namespace patchfeed::python
