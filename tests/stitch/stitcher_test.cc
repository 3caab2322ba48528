// The C++ Stitcher, with batches on the double's GPU. test_stitcher.py has the blends and the formats.
#include "patchfeed/stitcher.h"

#include <fstream>

#include "client/counting_job.h"
#include "fake_gpu.h"

namespace patchfeed::test {
namespace {

class Stitching : public CountingJob, public testing::TestWithParam<const char*> {};

TEST_P(Stitching, PutsEachPredictionWhereItsWindowLies) {
  const FakeGpu gpu({});
  Loader loader(Spec::from_string("sources: {a: {path: line.npy}}\nfields: {x: {source: a, size: [12]}}\n"
                                  "sampler: {kind: grid, overlap: 4}\nbatch: 5\nlast_batch: pad",
                                  scratch.folder()),
                {.address = daemon.address(), .device = GetParam()});
  Stitcher stitcher(loader, scratch.path("{id}.out.npy"), {.blend = "hann", .dtype = "int64"});
  EXPECT_TRUE(fails(ErrorCode::kUsage, {"uncovered", "0 of 12"}, [&] { stitcher.finish(); }));
  int window = 0;
  for (const Batch& batch : loader) {
    std::vector<float> positions;
    for (int64_t row = 0; row < batch.size(); ++row, ++window) {
      for (int i = 0; i < 12; ++i) positions.push_back(static_cast<float>(8 * window + i));
    }
    stitcher.add(batch, {positions.data(), DType::kFloat32, {batch.size(), 1, 12}});
  }
  ASSERT_EQ(stitcher.finish(), std::vector{scratch.path("line.out.npy")});
  std::ifstream file(scratch.path("line.out.npy"));
  EXPECT_TRUE(
      std::string(std::istreambuf_iterator<char>(file), {}).ends_with(Array::counting({100}, DType::kInt64).raw()));
}

TEST_P(Stitching, UndoesFlips) {
  const FakeGpu gpu({});
  const Spec spec = Spec::from_string(
      "sources: {a: {path: line.npy}}\nfields: {x: {source: a, size: [12], dtype: int64}}\n"
      "sampler: {kind: grid, overlap: 4}\nbatch: 5\naugment: [{flip: {all: true}}, {flip: {}}]",
      scratch.folder());
  Loader loader(spec, {.address = daemon.address(), .device = GetParam()});
  Loader on_host(spec, {.address = daemon.address()});
  Stitcher stitcher(loader, scratch.path("out.npy"));
  auto same = on_host.begin();
  for (const Batch& batch : loader) {
    stitcher.add(batch, {(*same)["x"].data(), DType::kInt64, {batch.size(), 1, 12}});
    ++same;
  }
  stitcher.finish();
  std::ifstream file(scratch.path("out.npy"));
  EXPECT_TRUE(
      std::string(std::istreambuf_iterator<char>(file), {}).ends_with(Array::counting({100}, DType::kInt64).raw()));
}

class PredictionsOnTheGpu : public CountingJob, public testing::TestWithParam<bool> {};

TEST_P(PredictionsOnTheGpu, AreReadAfterTheKernelThatWritesThem) {
  FakeGpu gpu({.kernel_delay = std::chrono::milliseconds(20)});
  CUstream_st* const stream = gpu.new_stream(1);
  void* const output = gpu.new_array(1, sizeof(int64_t) * 5 * 10);
  Loader loader(Spec::from_string("sources: {a: {path: line.npy}}\nfields: {x: {source: a, size: [10], dtype: int64}}\n"
                                  "sampler: {kind: grid}\nbatch: 5",
                                  scratch.folder()),
                {.address = daemon.address()});
  Stitcher stitcher(loader, scratch.path("out.npy"));
  for (const Batch& batch : loader) {
    gpu.fill(stream, output, std::string(static_cast<const char*>(batch["x"].data()), batch["x"].bytes()));
    EXPECT_TRUE(fails(ErrorCode::kUsage, {"shape"}, [&] { stitcher.add(batch, {output, DType::kInt64, {5, -1}}); }));
    stitcher.add(batch, {output, DType::kInt64, {5, 1, 10}}, GetParam() ? std::optional<void*>(stream) : std::nullopt);
  }
  stitcher.finish();
  std::ifstream file(scratch.path("out.npy"));
  EXPECT_TRUE(
      std::string(std::istreambuf_iterator<char>(file), {}).ends_with(Array::counting({100}, DType::kInt64).raw()));
  EXPECT_EQ(gpu.finish(), std::vector<std::string>());
  EXPECT_EQ(gpu.counts().contexts, std::set{1});
  EXPECT_EQ(gpu.counts().synchronisations, GetParam() ? 0 : 2);
}

INSTANTIATE_TEST_SUITE_P(StreamGiven, PredictionsOnTheGpu, testing::Bool());

INSTANTIATE_TEST_SUITE_P(Devices, Stitching, testing::Values("cpu", "cuda:0"));

}  // namespace
}  // namespace patchfeed::test
