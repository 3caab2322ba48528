#include "patchfeed/batch.h"

#include <dlpack/dlpack.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "client/batch_data.h"

namespace patchfeed {
namespace {

DLDataType dlpack_type(DType dtype) {
  constexpr uint8_t kBoolCode = 6;  // kDLBool, which older headers lack
  const char kind = kind_of(dtype);
  uint8_t code = kind == 'i' ? kDLInt : kDLUInt;
  if (kind == 'f') code = dtype == DType::kBFloat16 ? kDLBfloat : kDLFloat;
  if (kind == 'b') code = kBoolCode;
  return {code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

struct Exported {
  std::shared_ptr<const BatchData> batch;
  Coords shape;
  Coords strides;
  DLManagedTensor managed{};
};

}  // namespace

DType Tensor::dtype() const { return batch_->layout.tensors[number_].dtype; }

std::span<const int64_t> Tensor::shape() const {
  const Coords& shape = batch_->layout.tensors[number_].shape;
  return {shape.begin(), shape.end()};
}

int64_t Tensor::size() const { return batch_->layout.tensors[number_].shape.product(); }
int64_t Tensor::bytes() const { return batch_->layout.tensors[number_].bytes(); }
int Tensor::device() const { return batch_->device ? batch_->device->device() : -1; }
void* Tensor::data() const { return batch_->bytes() + batch_->layout.tensors[number_].offset; }

void Tensor::check_host_type(char kind, size_t size) const {
  const std::string& name = batch_->layout.tensors[number_].name;
  if (batch_->device) fail(ErrorCode::kUsage, "{}: is on the GPU; pass data() to CUDA, or leave device unset", name);
  const bool is_half = kind_of(dtype()) == 'f' && size_of(dtype()) == 2;
  if (kind != (is_half ? 'u' : kind_of(dtype())) || std::cmp_not_equal(size, size_of(dtype()))) {
    fail(ErrorCode::kUsage, "{}: holds {}; ask values() for that type, or set the field's dtype", name,
         name_of(dtype()));
  }
}

void Tensor::record_stream(void* stream) const {
  if (batch_->device) batch_->device->use_on(stream);
}

DLManagedTensor* Tensor::to_dlpack() const {
  const Coords& shape = batch_->layout.tensors[number_].shape;
  auto* exported = new Exported{batch_, shape, c_strides(shape, 1)};
  DLTensor& tensor = exported->managed.dl_tensor;
  tensor.data = data();
  tensor.device = batch_->device ? DLDevice{kDLCUDA, device()} : DLDevice{kDLCPU, 0};
  tensor.ndim = shape.rank();
  tensor.dtype = dlpack_type(dtype());
  tensor.shape = &exported->shape[0];
  tensor.strides = &exported->strides[0];
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); };
  return &exported->managed;
}

Tensor Batch::operator[](std::string_view name) const {
  const std::vector<TensorLayout>& tensors = data_->layout.tensors;
  const auto found = std::ranges::find(tensors, name, &TensorLayout::name);
  if (found == tensors.end()) fail(ErrorCode::kUsage, "the batch has no '{}'; use one of {}", name, list_text(names()));
  return {data_, static_cast<size_t>(found - tensors.begin())};
}

std::vector<std::string> Batch::names() const {
  std::vector<std::string> names;
  for (const TensorLayout& tensor : data_->layout.tensors) names.push_back(tensor.name);
  return names;
}

Batch detail::built_ins_on_host(const Batch& batch) {
  return batch.data_->device ? Batch(batch.data_->built_ins) : batch;
}

int64_t Batch::size() const { return (*this)["valid"].size(); }

}  // namespace patchfeed
