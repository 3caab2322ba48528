// A C++ trainer that checks every value of a stream of `codes`: consumer SPEC DEVICE MODE.
// It prints the batches that it has seen, and the values that were wrong. MODE is one of:
//   lagging    the kernels run long after their batch has been dropped
//   side       the same on a second stream, through record_stream
//   held       every batch is held until the loader is gone
//   mistaken   expects each batch one step late, to show that the comparison can fail
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "patchfeed/loader.h"

namespace {

struct View {
  const int32_t* codes;
  const int64_t* subject;
  const int64_t* center;
  const int64_t* index;
  int64_t rows;
  int64_t size;
  int64_t step;

  __host__ __device__ int64_t voxels() const { return rows * size * size * size; }

  __host__ __device__ bool is_right(int64_t at) const {
    const int64_t row = at / (size * size * size);
    const int64_t z = center[3 * row] - size / 2 + at / (size * size) % size;
    const int64_t y = center[3 * row + 1] - size / 2 + at / size % size;
    const int64_t x = center[3 * row + 2] - size / 2 + at % size;
    return index[row] == step * rows + row && codes[at] == (subject[row] << 24 | z << 16 | y << 8 | x);
  }
};

View view_of(const patchfeed::Batch& batch, int64_t step) {
  const auto numbers = [&](const char* name) { return static_cast<const int64_t*>(batch[name].data()); };
  const patchfeed::Tensor codes = batch["codes"];
  return {static_cast<const int32_t*>(codes.data()),
          numbers("subject"),
          numbers("center"),
          numbers("index"),
          batch.size(),
          codes.shape().back(),
          step};
}

__global__ void delay(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

__global__ void compare(View view, unsigned long long* wrong) {
  for (int64_t at = blockIdx.x * blockDim.x + threadIdx.x; at < view.voxels(); at += gridDim.x * blockDim.x) {
    if (!view.is_right(at)) atomicAdd(wrong, 1ULL);
  }
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "consumer: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

// Counts wrong values, on the host or with kernels that it never waits for until the end.
class Checker {
 public:
  explicit Checker(bool on_gpu) : on_gpu_(on_gpu) {
    if (!on_gpu) return;
    check(cudaStreamCreateWithFlags(&main, cudaStreamNonBlocking));
    check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    check(cudaMalloc(&counter_, sizeof *counter_));
    check(cudaMemset(counter_, 0, sizeof *counter_));
    check(cudaDeviceSynchronize());
  }

  void queue(const View& view, cudaStream_t stream) {
    if (!on_gpu_) {
      for (int64_t at = 0; at < view.voxels(); ++at) wrong_ += view.is_right(at) ? 0 : 1;
      return;
    }
    // About 20 ms at every other step, so that both a late kernel and an early one would show.
    delay<<<1, 1, 0, stream>>>(view.step % 2 * 30000000LL);
    compare<<<256, 256, 0, stream>>>(view, counter_);
    check(cudaGetLastError());
  }

  unsigned long long wrong() {
    if (!on_gpu_) return wrong_;
    check(cudaDeviceSynchronize());
    check(cudaMemcpy(&wrong_, counter_, sizeof wrong_, cudaMemcpyDeviceToHost));
    return wrong_;
  }

  cudaStream_t main = nullptr;
  cudaStream_t side = nullptr;

 private:
  bool on_gpu_;
  unsigned long long* counter_ = nullptr;
  unsigned long long wrong_ = 0;
};

int64_t consume(const std::string& spec, const std::string& device, const std::string& mode, Checker& checker) {
  std::vector<patchfeed::Batch> held;
  int64_t steps = 0;
  {
    patchfeed::Options options;
    options.device = device;
    options.stream = checker.main;
    patchfeed::Loader loader(patchfeed::Spec::from_file(spec), options);
    for (const patchfeed::Batch& batch : loader) {
      if (mode == "held") {
        held.push_back(batch);
      } else if (mode == "side") {
        batch["codes"].record_stream(checker.side);
        checker.queue(view_of(batch, steps), checker.side);
      } else {
        checker.queue(view_of(batch, mode == "mistaken" ? steps + 1 : steps), checker.main);
      }
      ++steps;
    }
  }
  for (size_t step = 0; step < held.size(); ++step) checker.queue(view_of(held[step], step), checker.main);
  return steps;
}

}  // namespace

int main(int count, char** words) {
  if (count != 4) {
    std::fprintf(stderr, "usage: consumer SPEC DEVICE lagging|side|held|mistaken\n");
    return 2;
  }
  try {
    Checker checker(std::string(words[2]) != "cpu");
    const long long batches = consume(words[1], words[2], words[3], checker);
    std::printf("{\"batches\": %lld, \"wrong\": %llu}\n", batches, checker.wrong());
    return 0;
  } catch (const patchfeed::Error& error) {
    std::fprintf(stderr, "consumer: %s\n", error.what());
    return 1;
  }
}
