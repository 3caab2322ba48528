#include "dlpack.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <vector>

#include "cuda/read_back.h"
#include "interpreter.h"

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

nanobind::tuple read_capsule(nanobind::handle capsule) {
  // The capsule is only borrowed, so it goes on owning the tensor.
  const auto* const managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw nanobind::python_error();
  const DLTensor& tensor = managed->dl_tensor;
  const std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  std::vector<int64_t> strides(shape.size());
  const int64_t item = (tensor.dtype.bits * tensor.dtype.lanes + 7) / 8;
  int64_t dense = item;
  int64_t lowest = 0;
  int64_t highest = 0;
  for (size_t axis = shape.size(); axis-- > 0; dense *= shape[axis]) {
    strides[axis] = tensor.strides == nullptr ? dense : tensor.strides[axis] * item;
    (strides[axis] < 0 ? lowest : highest) += strides[axis] * (shape[axis] - 1);
  }
  if (dense == 0) lowest = 0;
  const size_t size = dense == 0 ? 0 : highest - lowest + item;

  const nanobind::object bytes = nanobind::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  if (!bytes.is_valid()) throw nanobind::python_error();
  const std::span host(reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr())), size);
  const std::byte* const first = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset + lowest;
  without_gil([&] {
    if (tensor.device.device_type != kDLCPU) {
      cuda::read_back(tensor.device.device_id, first, host, std::make_optional<void*>(nullptr));
    } else if (size > 0) {
      std::memcpy(host.data(), first, size);
    }
  });
  return nanobind::make_tuple(bytes, -lowest, shape, strides, tensor.dtype.code, tensor.dtype.bits);
}

}  // namespace patchfeed::python
