#include "catalog/catalog_table.h"

#include "base/error.h"
#include "base/url.h"
#include "catalog/look_log.h"

namespace patchfeed {
namespace {

constexpr std::string_view kFormatVersion = "catalog 5";

// The structured bindings stop the build when a spec gains a member that these leave out.
class SpecDigest {
 public:
  explicit SpecDigest(const Roots& roots) : roots_(roots) { digest_.add(kFormatVersion).add(release_version()); }

  Digest of(const CatalogSpec& spec) {
    const auto& [sources, rank, transpose, region, orientation, spacing, selection, all_spatial, spacing_axes, unit,
                 cut] = spec;
    const auto& [anchor, stored, resampled, padded] = cut;
    add_all(static_cast<int>(anchor), stored, resampled, padded);
    add_all(sources, rank, transpose, region.start, region.size, orientation, spacing, all_spatial, spacing_axes, unit);
    const auto& [ids, exclude, manifest, where, group, columns, deal, part, weight, shares] = selection;
    add_all(ids, exclude, roots_.expand(manifest), where, group, columns, part, weight, shares);
    const auto& [fold, folds, split, seed, column] = deal;
    add_all(fold, folds, split, seed, column);
    return digest_;
  }

 private:
  template <typename... Values>
  void add_all(const Values&... values) {
    (add(values), ...);
  }

  void add(const SourceSpec& source) {
    const auto& [name, paths, is_label, axes, raw, channels, remap, nodata, heeds_file_nodata, is_companion, spacing,
                 aligned, states_kind, offset, is_optional, is_reference, is_within, is_served, lacks_fill,
                 reads_levels, classes, colors, has_spacing_file, clip, above, above_column] = source;
    add_all(name, paths, is_label, axes, raw, channels, remap, nodata, heeds_file_nodata, is_companion, spacing,
            aligned, states_kind, offset, is_optional, is_reference, is_within, is_served, lacks_fill, reads_levels,
            classes, colors, has_spacing_file, clip, above, above_column);
    for (const std::string& path : paths) add(roots_.expand(path));
  }
  void add(const RawLayout& raw) {
    const auto& [shape, encoding, offset] = raw;
    add_all(shape, static_cast<int>(encoding.dtype), encoding.swapped, encoding.scale.has_value(), offset);
  }
  void add(const Relabel& entry) { add_all(entry.from, entry.to); }
  void add(const std::string& text) { digest_.add(text); }

  template <typename Value>
  void add(const Value& value) {
    if constexpr (requires { value.has_value(); }) {
      add(value.has_value());
      if (value) add(*value);
    } else if constexpr (requires { value.second; }) {
      add_all(value.first, value.second);
    } else if constexpr (requires { value.begin(); }) {
      add(std::distance(value.begin(), value.end()));
      for (const auto& item : value) add(item);
    } else if constexpr (std::is_floating_point_v<Value>) {
      add(fmt::format("{:a}", value));
    } else {
      digest_.add(bytes_of_value(value));
    }
  }

  const Roots& roots_;
  Digest digest_;
};

// A look at a URL takes long, and no processor.
constexpr int kThreadsForUrls = 32;

bool is_remote(const Roots& roots, const CatalogSpec& spec) {
  return std::ranges::any_of(spec.sources,
                             [&](const SourceSpec& source) { return is_url(roots.expand(source.paths.front())); });
}

CatalogTable::Summary summary_of(const Table& table) {
  return table.get<CatalogTable::Summary>(table.size() - static_cast<int64_t>(sizeof(CatalogTable::Summary)));
}

}  // namespace

CatalogTable::CatalogTable(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter)
    : spec_(std::move(spec)) {
  if (is_remote(storage.roots, spec_)) threads = std::max(threads, kThreadsForUrls);
  const Digest key = SpecDigest(storage.roots).of(spec_);
  TableRecipe recipe{"catalog", spec_.sources.front().paths.front(), key, key};
  recipe.build = [&](TableWriter& writer) { write_catalog(storage, spec_, threads, reporter, writer); };
  recipe.is_current = [&](const Table& table) {
    const Summary summary = summary_of(table);
    const auto listing = [&](int64_t) { reporter.progress("listing files", 0, 0); };
    const auto checking = [&](int64_t done) {
      reporter.progress("reading headers", done / ceil_div(summary.subject_looks.size, summary.subjects),
                        summary.subjects);
    };
    return looks_hold(storage, table, summary.first_looks, threads, listing) &&
           looks_hold(storage, table, summary.subject_looks, threads, checking);
  };
  table_ = require_table(storage, recipe, [&] { reporter.progress("listing files", 0, 0); });
  summary_ = summary_of(*table_);
  sources_.resize(spec_.sources.size());
  table_->read(summary_.sources.offset, std::as_writable_bytes(std::span(sources_)));
  spec_.spatial_rank = static_cast<int>(summary_.spatial_rank);
  for (size_t i = 0; i < sources_.size(); ++i) {
    spec_.sources[i].is_label = sources_[i].is_label != 0;
    spec_.sources[i].is_reference = sources_[i].is_reference != 0;
  }
  for (const ByteRange& warning : summary_.warnings) {
    if (warning.size > 0) reporter.warn(table_->text(warning));
  }
}

Coords CatalogTable::coords(int64_t subject, int64_t word, int64_t rank) const {
  Coords values = Coords::filled(static_cast<int>(rank), 0);
  table_->read(offset_of_word(subject, word), std::as_writable_bytes(std::span(&values[0], rank)));
  return values;
}

double CatalogTable::density(int64_t subject, int axis) const {
  return table_->get<double>(offset_of_word(subject, summary_.spatial_rank + axis));
}

Box CatalogTable::sampled(int64_t subject) const {
  const int64_t rank = summary_.spatial_rank;
  return {coords(subject, 2 * rank, rank), coords(subject, 3 * rank, rank)};
}

Coords CatalogTable::companion_shape(int64_t subject, size_t source) const {
  int64_t word = 2 * summary_.spatial_rank + summary_.sampled_words;
  for (size_t earlier = 0; earlier < source; ++earlier) word += sources_[earlier].companion_rank;
  return coords(subject, word, sources_[source].companion_rank);
}

std::vector<double> CatalogTable::numbers(int64_t subject) const {
  std::vector<double> numbers(spec_.selection.number_count());
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(numbers));
  table_->read(offset_of(subject + 1) - std::ssize(bytes), bytes);
  return numbers;
}

uint64_t CatalogTable::layout_of(const Subject& subject) {
  Digest digest = Digest().add(std::as_bytes(std::span(subject.shape.begin(), subject.shape.end())));
  for (const Source& source : subject.sources) {
    for (const SourceArray& array : source.arrays) {
      const Coords& extent = array.extent().size;
      digest.add(std::as_bytes(std::span(extent.begin(), extent.end())));
      digest.add(name_of(array.volume().info().encoding.value_dtype()));
    }
  }
  return digest.low();
}

}  // namespace patchfeed
