// The file: for each block of kBlockVoxels, every column's running total at its end as a float64; then their Digest.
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

}  // namespace

// Reads voxels as what they add: a float64 weight, or a byte that is a column plus one.
class TallyIndex::Tally {
 public:
  explicit Tally(TallySpec spec) : spec_(std::move(spec)) {
    if (spec_.kind == TallySpec::Kind::kClasses) table_ = columns_by_label(spec_.array.rules().remap, spec_.classes);
  }

  [[nodiscard]] const TallySpec& spec() const { return spec_; }
  [[nodiscard]] bool weighs() const { return spec_.kind == TallySpec::Kind::kWeights; }
  [[nodiscard]] int64_t element_size() const { return weighs() ? sizeof(double) : 1; }
  [[nodiscard]] size_t columns() const { return std::max<size_t>(1, spec_.classes.size()); }
  [[nodiscard]] int64_t blocks() const { return ceil_div(spec_.region.size.product(), kBlockVoxels); }

  // `flags` is scratch, with a byte for each voxel.
  void read(const Box& box, std::byte* out, std::byte* flags, Reader& reader) const {
    ValueRules rules = spec_.array.rules();
    DType dtype = weighs() ? DType::kFloat64 : DType::kBool;
    if (spec_.kind == TallySpec::Kind::kClasses) {
      rules = {.nodata = rules.nodata, .remap = table_, .otherwise = 0, .rounds = rules.rounds};
      dtype = DType::kUInt8;
    }
    read_values(spec_.array, 0, box, Voxels::kStream, {spec_.array.volume().info().encoding, dtype, false, rules},
                element_size(), out, reader);
    if (!spec_.mask) return;
    read_flags(*spec_.mask, box, Voxels::kStream, flags, reader);
    for (int64_t i = 0, count = box.size.product(); i < count; ++i) {
      if (flags[i] != std::byte{0}) continue;
      if (weighs()) reinterpret_cast<double*>(out)[i] = 0;
      if (!weighs()) out[i] = std::byte{0};
    }
  }

  void build(Budget& budget, DiskCache::Write write, Heartbeat heartbeat) const {
    std::vector<double> totals(columns());
    std::vector<double> pending;
    Digest digest;
    int64_t written = 0;
    const auto flush = [&] {
      const std::span<std::byte> bytes = bytes_of(pending.data(), pending.size());
      digest.add(bytes);
      write(std::exchange(written, written + std::ssize(bytes)), bytes);
      pending.clear();
    };
    int64_t done = 0;
    const int64_t voxels = spec_.region.size.product();
    for_each_slab(spec_.array, spec_.region, element_size() + 1, budget, heartbeat,
                  [&](const Box& slab, std::byte* at) {
                    Reader reader(IoMode::kPread);
                    spec_.array.read_ahead(spec_.array.stored_box(in_channel(0, slab)));
                    read(slab, at, at + slab.size.product() * element_size(), reader);
                    for (const int64_t end = done + slab.size.product(); done < end;) {
                      const int64_t count = std::min(end - done, kBlockVoxels - done % kBlockVoxels);
                      add(at, count, totals);
                      at += count * element_size();
                      done += count;
                      if (done % kBlockVoxels == 0 || done == voxels)
                        pending.insert(pending.end(), totals.begin(), totals.end());
                      if (pending.size() >= kTotalsInAWrite) flush();
                    }
                  });
    flush();
    write(written, bytes_of(&digest, 1));
  }

 private:
  void add(const std::byte* elements, int64_t count, std::vector<double>& totals) const {
    if (weighs()) {
      double total = totals[0];
      for (const double weight : std::span(reinterpret_cast<const double*>(elements), count)) {
        total += weight;
        if (weight >= 0 && std::isfinite(total)) continue;
        fail(ErrorCode::kData, "{}: holds the weight {}; make weights finite and not negative, or mark it as nodata",
             spec_.array.volume().name(), weight);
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

TallyIndex::TallyIndex(Storage& storage, TallySpec given, Heartbeat heartbeat)
    : tally_(std::make_shared<Tally>(std::move(given))), totals_(tally_->columns()) {
  const TallySpec& spec = tally_->spec();
  const std::span<std::byte> last_totals = bytes_of(totals_.data(), totals_.size());
  const int64_t table_bytes = tally_->blocks() * std::ssize(last_totals);
  DiskCache::Recipe recipe{.kind = "tally",
                           .source = "the index of " + spec.array.volume().name(),
                           .max_size = table_bytes + static_cast<int64_t>(sizeof digest_),
                           .size_is_exact = true};
  recipe.key.add(kFormatVersion).add(static_cast<int64_t>(spec.kind)).add(spec.array.version());
  recipe.key.add(shape_text(spec.region.start)).add(shape_text(spec.region.size));
  recipe.key.add(std::as_bytes(std::span(spec.classes))).add(spec.mask ? spec.mask->version() : Digest());
  recipe.build = [tally = tally_, &budget = storage.budget](DiskCache::Write write, Heartbeat beat) {
    tally->build(budget, write, beat);
  };
  file_ = storage.disk_cache.require(recipe, heartbeat).extent;
  if (file_.size != recipe.max_size) fail_damaged();
  file_.file->read(file_.offset + table_bytes - std::ssize(last_totals), last_totals);
  file_.file->read(file_.offset + table_bytes, bytes_of(&digest_, 1));
}

Coords TallyIndex::find(size_t column, double target, Reader& reader) const {
  const auto total_after = [&](int64_t block) {
    double total = 0;
    const auto place = static_cast<int64_t>((block * totals_.size() + column) * sizeof total);
    reader.copy(*file_.file, file_.offset + place, bytes_of(&total, 1));
    return total;
  };
  const int64_t block = first_where(tally_->blocks() - 1, [&](int64_t number) { return total_after(number) > target; });
  const Box& region = tally_->spec().region;
  const int64_t first = block * kBlockVoxels;
  const int64_t count = std::min(kBlockVoxels, region.size.product() - first);

  std::array<double, kBlockVoxels> weights;
  std::array<std::byte, kBlockVoxels> flags;
  auto* const elements = reinterpret_cast<std::byte*>(weights.data());
  std::byte* next = elements;
  for_each_box_of_ranks(region, first, first + count, [&](const Box& box) {
    tally_->read(box, next, flags.data(), reader);
    next += box.size.product() * tally_->element_size();
  });
  double total = block == 0 ? 0 : total_after(block - 1);
  for (int64_t i = 0; i < count; ++i) {
    total += tally_->weighs() ? weights[i] : static_cast<double>(static_cast<size_t>(elements[i]) == column + 1);
    if (total > target) return Lattice::over(region).at(first + i);
  }
  fail_damaged();
}

void TallyIndex::fail_damaged() const {
  fail(ErrorCode::kData, "{}: damaged; delete the cached file and it will be built again", file_.file->name());
}

}  // namespace patchfeed
