#include "inspection/traffic.h"

#include <algorithm>
#include <vector>

#include "base/url.h"
#include "cache/prefetch.h"
#include "cache/remote_files.h"

namespace patchfeed {
namespace {

struct SampleTraffic {
  Traffic::Amount amount;
  double covered_bytes = 0;  // of the arrays, as bytes_in_chunks() counts them
};

// The bytes of the chunks that `box` touches.
double bytes_under(const ArrayInfo& info, const Box& box) {
  auto bytes = static_cast<double>(size_of(info.encoding.dtype));
  for (int axis = 0; axis < box.rank(); ++axis) {
    const int64_t chunk = info.chunk[axis];
    bytes *= static_cast<double>(round_up(box.end(axis), chunk) - (box.start[axis] - box.start[axis] % chunk));
  }
  return bytes;
}

void add_row(const Job& job, const Job::Batch& batch, int64_t row, SampleTraffic& sum) {
  Reader reader(IoMode::kPread);
  const Job::Drawn drawn = job.draw(batch, row, reader);
  std::vector<Extent> ranges;
  job.list_reads(batch, {&drawn, 1}, [&](const Volume& volume, const Box& box) {
    const ArrayInfo& info = volume.info();
    if (!is_url(volume.name()) || info.access == Access::kUnpacked || box.empty()) return;
    volume.read_ahead(box);
    ReadPlan plan;
    volume.plan(box, plan);
    const bool is_chunked = info.chunk.rank() == box.rank();
    for (const PageRun& run : is_chunked ? std::vector<PageRun>() : page_runs_of(plan.ranges)) {
      sum.covered_bytes += static_cast<double>(run.bytes());
    }
    if (is_chunked) sum.covered_bytes += bytes_under(info, box);
    ranges.insert(ranges.end(), plan.ranges.begin(), plan.ranges.end());
  });
  for (const PageRun& run : page_runs_of(std::move(ranges))) {
    ++sum.amount.requests;
    sum.amount.bytes += static_cast<double>(run.bytes());
  }
}

}  // namespace

int64_t bytes_in_chunks(const ArrayInfo& info) {
  Coords padded = info.shape;
  for (int axis = 0; axis < info.chunk.rank(); ++axis) padded[axis] = round_up(padded[axis], info.chunk[axis]);
  const int64_t bytes = checked_product(padded, size_of(info.encoding.dtype));
  return bytes < 0 ? kMaxCount : bytes;
}

std::optional<Traffic> estimate_traffic(Storage& storage, const Job& job, int64_t samples, Reporter& reporter) {
  constexpr int64_t kMostRows = 32;
  constexpr auto kBytesInRequest = static_cast<double>(RemoteFiles::kPagesInRequest * File::kPageBytes);
  bool is_remote = false;
  double all_bytes = 0;
  Traffic::Amount packed;  // files that are fetched whole, to be unpacked
  job.catalog().for_each_volume([&](const Volume& volume) {
    if (!is_url(volume.name())) return;
    is_remote = true;
    if (volume.info().access != Access::kUnpacked) {
      all_bytes += static_cast<double>(bytes_in_chunks(volume.info()));
      return;
    }
    const auto size = static_cast<double>(storage.files.look_at(ArrayName::parse(volume.name()).file).status.size);
    packed.requests += 1 + size / kBytesInRequest;
    packed.bytes += size;
  });
  if (!is_remote) return std::nullopt;

  SampleTraffic sum;
  int64_t rows = 0;
  const int64_t steps = job.schedule().steps(0);
  const int64_t batches = std::min(steps, kMostRows);
  for (int64_t nth = 0; nth < batches; ++nth) {
    reporter.progress("estimating traffic", nth, batches);
    const Job::Batch batch = job.batch_at({.step = steps / batches * nth});
    for (int64_t row = 0; row < std::min(batch.rows, kMostRows / batches); ++row, ++rows) add_row(job, batch, row, sum);
  }
  const double scale = static_cast<double>(samples) / static_cast<double>(std::max<int64_t>(1, rows));
  const double once = sum.covered_bytes * scale > all_bytes ? all_bytes / sum.covered_bytes : scale;
  const auto times = [&](double factor) {
    return Traffic::Amount{packed.requests + factor * sum.amount.requests, packed.bytes + factor * sum.amount.bytes};
  };
  return Traffic{times(scale), times(once)};
}

}  // namespace patchfeed
