// An entry: for each block of kBlockVoxels, every column's running total at its end as a float64; then their Digest.
#include "catalog/tally_index.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/search.h"
#include "catalog/lattice.h"
#include "catalog/scan.h"

namespace patchfeed {
namespace {

constexpr std::string_view kFormatVersion = "tally index 1";
// Both are part of the digest's definition, so frozen.
constexpr int64_t kBlockVoxels = 4096;
constexpr size_t kTotalsInAWrite = 8192;

template <typename T>
std::span<std::byte> bytes_of(T* values, size_t count) {
  return std::as_writable_bytes(std::span(values, count));
}

int64_t blocks_in(const Box& region) { return ceil_div(region.size.product(), kBlockVoxels); }

bool weighs(const TargetReader& targets) { return targets.spec().kind == TargetSpec::Kind::kWeights; }
size_t columns_of(const TargetReader& targets) { return std::max<size_t>(1, targets.spec().classes.size()); }

void add_weights(const SourceArray& array, const std::byte* elements, int64_t count, double& sum) {
  double total = sum;
  for (const double weight : std::span(reinterpret_cast<const double*>(elements), count)) {
    total += weight;
    if (weight >= 0 && std::isfinite(total)) continue;
    fail(ErrorCode::kData, "{}: holds the weight {}; make weights finite and not negative, or mark it as nodata",
         array.volume().name(), weight);
  }
  sum = total;
}

// Labels come in long runs, which are counted a word at a time.
void add_labels(const std::byte* elements, int64_t count, std::vector<double>& totals) {
  for (int64_t i = 0; i < count;) {
    const auto column = static_cast<uint64_t>(elements[i]);
    const uint64_t word = column * 0x0101010101010101;
    const int64_t start = i++;
    while (i + 8 <= count && std::memcmp(elements + i, &word, 8) == 0) i += 8;
    if (column > 0) totals[column - 1] += static_cast<double>(i - start);
  }
}

void write_entry(const TargetReader& targets, const Subject& subject, Budget& budget, Append append,
                 Heartbeat heartbeat) {
  std::vector<double> totals(columns_of(targets));
  std::vector<double> pending;
  Digest digest;
  const auto flush = [&] {
    const std::span<std::byte> bytes = bytes_of(pending.data(), pending.size());
    digest.add(bytes);
    append(bytes);
    pending.clear();
  };
  int64_t done = 0;
  const int64_t voxels = subject.sampled.size.product();
  targets.scan(subject, budget, heartbeat, [&](const std::byte* at, int64_t slab) {
    for (const int64_t end = done + slab; done < end;) {
      const int64_t count = std::min(end - done, kBlockVoxels - done % kBlockVoxels);
      if (weighs(targets)) {
        add_weights(targets.array(subject), at, count, totals[0]);
      } else {
        add_labels(at, count, totals);
      }
      at += count * targets.element_size();
      done += count;
      if (done % kBlockVoxels == 0 || done == voxels) pending.insert(pending.end(), totals.begin(), totals.end());
      if (pending.size() >= kTotalsInAWrite) flush();
    }
  });
  flush();
  append(bytes_of(&digest, 1));
}

SubjectTable::Recipe recipe_of(const TargetReader& targets, Budget& budget) {
  SubjectTable::Recipe recipe =
      targets.recipe("tally", weighs(targets) ? "indexing weights" : "indexing labels", kFormatVersion);
  recipe.tail_bytes = static_cast<int64_t>(columns_of(targets) * sizeof(double) + sizeof(Digest));
  recipe.build = [&](const Subject& subject, Append append, Heartbeat heartbeat) {
    write_entry(targets, subject, budget, append, heartbeat);
  };
  return recipe;
}

}  // namespace

TallyIndex::TallyIndex(Storage& storage, const Catalog& catalog, TargetSpec spec, int threads, Reporter& reporter)
    : targets_(std::move(spec), catalog.spec()),
      entries_(storage, catalog, recipe_of(targets_, storage.budget), threads, reporter) {}

Digest TallyIndex::digest(int64_t subject) const {
  return entries_.tail<Digest>(subject, static_cast<int64_t>(columns_of(targets_) * sizeof(double)));
}

Coords TallyIndex::find(int64_t number, const Subject& subject, std::span<const size_t> columns, double target,
                        Reader& reader) const {
  const int64_t start = entries_.entry(number).offset;
  const size_t width = columns_of(targets_);
  const auto total_after = [&](int64_t block) {
    std::array<double, TargetSpec::kMaxClasses> totals;
    reader.copy(entries_.table().file(), start + static_cast<int64_t>(block * width * sizeof(double)),
                bytes_of(totals.data(), width));
    double total = 0;
    for (const size_t column : columns) total += totals[column];
    return total;
  };
  const Box& region = subject.sampled;
  const int64_t block = first_where(blocks_in(region) - 1, [&](int64_t nth) { return total_after(nth) > target; });
  const int64_t first = block * kBlockVoxels;
  const int64_t count = std::min(kBlockVoxels, region.size.product() - first);

  std::array<double, kBlockVoxels> weights;
  std::array<std::byte, kBlockVoxels * TargetReader::kScratchForAVoxel> scratch;
  auto* const elements = reinterpret_cast<std::byte*>(weights.data());
  std::byte* next = elements;
  for_each_box_of_ranks(region, first, first + count, [&](const Box& box) {
    targets_.read(subject, box, next, scratch.data(), reader);
    next += box.size.product() * targets_.element_size();
  });
  std::array<uint8_t, TargetSpec::kMaxClasses + 1> counts{};
  for (const size_t column : columns) counts[column + 1] = 1;
  double total = block == 0 ? 0 : total_after(block - 1);
  for (int64_t i = 0; i < count; ++i) {
    total += weighs(targets_) ? weights[i] : counts[static_cast<size_t>(elements[i])];
    if (total > target) return Lattice::over(region).at(first + i);
  }
  entries_.table().fail_damaged();
}

}  // namespace patchfeed
