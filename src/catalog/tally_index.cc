// An entry: for each block of kBlockVoxels, every column's running total at its end as a float64; then their Digest.
#include "catalog/tally_index.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/search.h"
#include "catalog/lattice.h"
#include "catalog/scan.h"
#include "kernels/converter.h"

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

// From a stored label to its column plus one, or to 0.
std::vector<Relabel> columns_by_label(std::span<const Relabel> remap, const std::vector<Label>& classes) {
  std::map<Label, Label> columns;
  for (size_t i = 0; i < classes.size(); ++i) columns[classes[i]] = static_cast<Label>(i) + 1;
  for (const Relabel& entry : remap) {
    const auto found = std::ranges::find(classes, entry.to);
    columns[entry.from] = found == classes.end() ? 0 : found - classes.begin() + 1;
  }
  std::vector<Relabel> table;
  table.reserve(columns.size());
  for (const auto& [label, column] : columns) table.push_back({label, column});
  return table;
}

int64_t blocks_in(const Box& region) { return ceil_div(region.size.product(), kBlockVoxels); }

}  // namespace

// Reads voxels as what they add: a float64 weight, or a byte that is a column plus one.
class TallyIndex::Tally {
 public:
  Tally(TallySpec spec, const CatalogSpec& catalog) : spec_(std::move(spec)) {
    if (spec_.kind != TallySpec::Kind::kClasses) return;
    table_ = columns_by_label(catalog.sources[spec_.source].remap, spec_.classes);
  }

  [[nodiscard]] bool weighs() const { return spec_.kind == TallySpec::Kind::kWeights; }
  [[nodiscard]] int64_t element_size() const { return weighs() ? sizeof(double) : 1; }
  [[nodiscard]] size_t columns() const { return std::max<size_t>(1, spec_.classes.size()); }

  [[nodiscard]] SubjectTable::Recipe recipe(Budget& budget) const {
    SubjectTable::Recipe recipe{"tally", weighs() ? "indexing weights" : "indexing labels"};
    recipe.settings.add(kFormatVersion).add(static_cast<int64_t>(spec_.kind));
    recipe.settings.add(std::as_bytes(std::span(spec_.classes))).add(spec_.mask ? 1 : 0);
    if (spec_.hole) recipe.settings.add(spec_.hole_digest);
    recipe.sources = {spec_.source};
    if (spec_.mask) recipe.sources.push_back(*spec_.mask);
    recipe.tail_bytes = static_cast<int64_t>(columns() * sizeof(double) + sizeof(Digest));
    recipe.build = [this, &budget](const Subject& subject, Append append, Heartbeat heartbeat) {
      build(subject, budget, append, heartbeat);
    };
    return recipe;
  }

  // `flags` is scratch, with a byte for each voxel.
  void read(const Subject& subject, const Box& box, std::byte* out, std::byte* flags, Reader& reader) const {
    const SourceArray& array = subject.sources[spec_.source].arrays.front();
    ValueRules rules = array.rules();
    DType dtype = weighs() ? DType::kFloat64 : DType::kBool;
    if (spec_.kind == TallySpec::Kind::kClasses) {
      rules = {.nodata = rules.nodata, .remap = table_, .otherwise = 0, .rounds = rules.rounds};
      dtype = DType::kUInt8;
    }
    read_values(array, 0, box, Voxels::kStream, {array.volume().info().encoding, dtype, false, rules}, element_size(),
                out, reader);
    if (spec_.hole) {
      const Box hole = intersect(box, spec_.hole(subject.sampled));
      if (!hole.empty()) fill(MutableView{out, box, c_strides(box.size, element_size())}.slice(hole), dtype, 0);
    }
    if (!spec_.mask) return;
    read_flags(subject.sources[*spec_.mask].arrays.front(), box, Voxels::kStream, flags, reader);
    for (int64_t i = 0, count = box.size.product(); i < count; ++i) {
      if (flags[i] != std::byte{0}) continue;
      if (weighs()) reinterpret_cast<double*>(out)[i] = 0;
      if (!weighs()) out[i] = std::byte{0};
    }
  }

 private:
  void build(const Subject& subject, Budget& budget, Append append, Heartbeat heartbeat) const {
    const SourceArray& array = subject.sources[spec_.source].arrays.front();
    std::vector<double> totals(columns());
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
    for_each_slab(array, subject.sampled, element_size() + 1, budget, heartbeat, [&](const Box& slab, std::byte* at) {
      Reader reader(IoMode::kPread);
      array.read_ahead(array.stored_box(in_channel(0, slab)));
      read(subject, slab, at, at + slab.size.product() * element_size(), reader);
      for (const int64_t end = done + slab.size.product(); done < end;) {
        const int64_t count = std::min(end - done, kBlockVoxels - done % kBlockVoxels);
        add(array, at, count, totals);
        at += count * element_size();
        done += count;
        if (done % kBlockVoxels == 0 || done == voxels) pending.insert(pending.end(), totals.begin(), totals.end());
        if (pending.size() >= kTotalsInAWrite) flush();
      }
    });
    flush();
    append(bytes_of(&digest, 1));
  }

  void add(const SourceArray& array, const std::byte* elements, int64_t count, std::vector<double>& totals) const {
    if (weighs()) {
      double total = totals[0];
      for (const double weight : std::span(reinterpret_cast<const double*>(elements), count)) {
        total += weight;
        if (weight >= 0 && std::isfinite(total)) continue;
        fail(ErrorCode::kData, "{}: holds the weight {}; make weights finite and not negative, or mark it as nodata",
             array.volume().name(), weight);
      }
      totals[0] = total;
      return;
    }
    // Labels come in long runs, which are counted a word at a time.
    for (int64_t i = 0; i < count;) {
      const auto column = static_cast<uint64_t>(elements[i]);
      const uint64_t word = column * 0x0101010101010101;
      const int64_t start = i++;
      while (i + 8 <= count && std::memcmp(elements + i, &word, 8) == 0) i += 8;
      if (column > 0) totals[column - 1] += static_cast<double>(i - start);
    }
  }

  TallySpec spec_;
  std::vector<Relabel> table_;
};

TallyIndex::TallyIndex(Storage& storage, const Catalog& catalog, TallySpec spec, int threads, Reporter& reporter)
    : tally_(std::make_shared<Tally>(std::move(spec), catalog.spec())),
      entries_(storage, catalog, tally_->recipe(storage.budget), threads, reporter) {}

Digest TallyIndex::digest(int64_t subject) const {
  return entries_.tail<Digest>(subject, static_cast<int64_t>(tally_->columns() * sizeof(double)));
}

Coords TallyIndex::find(int64_t number, const Subject& subject, size_t column, double target, Reader& reader) const {
  const int64_t start = entries_.entry(number).offset;
  const auto total_after = [&](int64_t block) {
    double total = 0;
    const auto place = static_cast<int64_t>((block * tally_->columns() + column) * sizeof total);
    reader.copy(entries_.table().file(), start + place, bytes_of(&total, 1));
    return total;
  };
  const Box& region = subject.sampled;
  const int64_t block = first_where(blocks_in(region) - 1, [&](int64_t nth) { return total_after(nth) > target; });
  const int64_t first = block * kBlockVoxels;
  const int64_t count = std::min(kBlockVoxels, region.size.product() - first);

  std::array<double, kBlockVoxels> weights;
  std::array<std::byte, kBlockVoxels> flags;
  auto* const elements = reinterpret_cast<std::byte*>(weights.data());
  std::byte* next = elements;
  for_each_box_of_ranks(region, first, first + count, [&](const Box& box) {
    tally_->read(subject, box, next, flags.data(), reader);
    next += box.size.product() * tally_->element_size();
  });
  double total = block == 0 ? 0 : total_after(block - 1);
  for (int64_t i = 0; i < count; ++i) {
    total += tally_->weighs() ? weights[i] : static_cast<double>(static_cast<size_t>(elements[i]) == column + 1);
    if (total > target) return Lattice::over(region).at(first + i);
  }
  entries_.table().fail_damaged();
}

}  // namespace patchfeed
