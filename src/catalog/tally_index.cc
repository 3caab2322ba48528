// An entry: for each block of kBlockVoxels, every column's running total at its end as a float64; then their Digest.
// The blocks of a coarse source are of its own voxels, each of which counts for those of the stream that it holds.
#include "catalog/tally_index.h"

#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/search.h"
#include "catalog/coarse_cells.h"
#include "catalog/lattice.h"
#include "catalog/scan.h"

namespace patchfeed {
namespace {

constexpr std::string_view kFormatVersion = "tally index 2";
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

void add_weight(const SourceArray& array, double weight, double voxels, double& total) {
  total += weight * voxels;
  if (weight >= 0 && std::isfinite(total)) return;
  fail(ErrorCode::kData, "{}: holds the weight {}; make weights finite and not negative, or mark it as nodata",
       array.volume().name(), weight);
}

void add_weights(const SourceArray& array, const std::byte* elements, int64_t count, double& sum) {
  double total = sum;
  for (const double weight : std::span(reinterpret_cast<const double*>(elements), count))
    add_weight(array, weight, 1, total);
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

// Of a voxel that is not zero. A label weighs 1.
double weight_of(const TargetReader& targets, const std::byte* element) {
  return weighs(targets) ? *reinterpret_cast<const double*>(element) : 1;
}

void write_entry(const TargetReader& targets, const Subject& subject, Budget& budget, Append append, Advance advance) {
  std::vector<double> totals(columns_of(targets));
  std::vector<double> pending;
  Digest digest;
  const auto flush = [&] {
    const std::span<std::byte> bytes = bytes_of(pending.data(), pending.size());
    digest.add(bytes);
    append(bytes);
    pending.clear();
  };
  std::optional<CoarseCells> cells;
  if (targets.is_coarse(subject)) cells.emplace(targets, subject);
  const auto add_cell = [&](const std::byte* element, const Box&, int64_t voxels) {
    const size_t column = weighs(targets) ? 0 : static_cast<size_t>(*element) - 1;
    add_weight(targets.array(subject), weight_of(targets, element), static_cast<double>(voxels), totals[column]);
  };
  const Voxels kind = cells ? Voxels::kStored : Voxels::kStream;
  const Box extent = targets.extent(subject, kind);
  int64_t done = 0;
  targets.scan(subject, kind, budget, advance, [&](const std::byte* at, int64_t slab) {
    for (const int64_t end = done + slab; done < end;) {
      const int64_t count = std::min(end - done, kBlockVoxels - done % kBlockVoxels);
      if (cells) {
        cells->for_each(done, count, at, add_cell);
      } else if (weighs(targets)) {
        add_weights(targets.array(subject), at, count, totals[0]);
      } else {
        add_labels(at, count, totals);
      }
      at += count * targets.element_size();
      done += count;
      if (done % kBlockVoxels == 0 || done == extent.size.product())
        pending.insert(pending.end(), totals.begin(), totals.end());
      if (pending.size() >= kTotalsInAWrite) flush();
    }
  });
  if (extent.empty()) pending = totals;
  flush();
  append(bytes_of(&digest, 1));
}

SubjectTable::Recipe recipe_of(const TargetReader& targets, Budget& budget) {
  SubjectTable::Recipe recipe =
      targets.recipe("tally", weighs(targets) ? "indexing weights" : "indexing labels", kFormatVersion);
  recipe.tail_bytes = static_cast<int64_t>(columns_of(targets) * sizeof(double) + sizeof(Digest));
  recipe.build = [&](const Subject& subject, Append append, Advance advance) {
    write_entry(targets, subject, budget, append, advance);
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
  const Voxels kind = targets_.is_coarse(subject) ? Voxels::kStored : Voxels::kStream;
  const Box region = targets_.extent(subject, kind);
  const int64_t block = first_where(blocks_in(region) - 1, [&](int64_t nth) { return total_after(nth) > target; });
  const int64_t first = block * kBlockVoxels;
  const int64_t count = std::min(kBlockVoxels, region.size.product() - first);

  std::array<double, kBlockVoxels> weights;
  std::array<std::byte, kBlockVoxels * TargetReader::kScratchForAVoxel> scratch;
  auto* const elements = reinterpret_cast<std::byte*>(weights.data());
  std::byte* next = elements;
  for_each_box_of_ranks(region, first, first + count, [&](const Box& box) {
    targets_.read(subject, box, kind, next, scratch.data(), reader);
    next += box.size.product() * targets_.element_size();
  });
  std::array<uint8_t, TargetSpec::kMaxClasses + 1> counts{};
  for (const size_t column : columns) counts[column + 1] = 1;
  double total = block == 0 ? 0 : total_after(block - 1);
  if (kind == Voxels::kStored) {
    const CoarseCells cells(targets_, subject);
    std::optional<Coords> found;
    cells.for_each(first, count, elements, [&](const std::byte* element, const Box& cell, int64_t voxels) {
      if (found || (!weighs(targets_) && counts[static_cast<size_t>(*element)] == 0)) return;
      const double weight = weight_of(targets_, element);
      const double before = std::exchange(total, total + weight * static_cast<double>(voxels));
      if (total > target)
        found = cells.voxel(cell, std::min(voxels - 1, static_cast<int64_t>((target - before) / weight)));
    });
    if (!found) entries_.table().fail_damaged();
    return *found;
  }
  for (int64_t i = 0; i < count; ++i) {
    total += weighs(targets_) ? weights[i] : counts[static_cast<size_t>(elements[i])];
    if (total > target) return Lattice::over(region).at(first + i);
  }
  entries_.table().fail_damaged();
}

}  // namespace patchfeed
