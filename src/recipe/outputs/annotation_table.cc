// The table has a Record for each row in the file's order, then the Runs in the order of their subjects, and a
// Footer. Its numbers are the file's, so that they hold however a stream sees the subjects.
#include "recipe/outputs/annotation_table.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/search.h"
#include "base/text.h"
#include "catalog/axes.h"
#include "catalog/discovery.h"
#include "catalog/world.h"
#include "sampling/points.h"

namespace patchfeed {
namespace {

using Form = AnnotationColumns::Form;

constexpr std::string_view kFormatVersion = "annotations 1";
constexpr size_t kRecordsInARun = 64;
constexpr size_t kIdsInALookUp = 4096;

struct Record {
  Point middle{};
  Point half{};
  int64_t label = 0;
};

// Rows of one subject that follow each other in the file.
struct Run {
  int64_t subject = 0;
  int64_t first = 0;
  int64_t count = 0;
  Span middles;
  Point half{};  // the most
};

constexpr int64_t kRecordBytes = sizeof(Record);
constexpr int64_t kRunBytes = sizeof(Run);

VoxelMap onto_file(const Subject& subject) {
  VoxelMap map;
  for (int axis = 0; axis < subject.shape.rank(); ++axis) {
    const int own = subject.grid.source_axis[axis];
    map.matrix[own] = {};
    map.matrix[own][axis] = subject.grid.scale[axis];
    map.offset[own] = subject.grid.offset[axis];
  }
  return map;
}

bool has_files_voxels(const CatalogSpec& spec, const Subject& subject) {
  const GridMap& grid = subject.grid;
  for (int axis = 0; axis < subject.shape.rank(); ++axis) {
    const int plain = spec.transpose.empty() ? axis : spec.transpose[axis];
    if (grid.source_axis[axis] != plain || grid.scale[axis] != 1 || grid.offset[axis] != 0) return false;
  }
  return true;
}

}  // namespace

// Takes a table's numbers to the stream's voxels in one subject.
class AnnotationTable::Placer {
 public:
  Placer(const AnnotationTable& table, const Subject& subject) {
    const AnnotationSpec& spec = table.spec_;
    const CatalogSpec& catalog = table.catalog_.spec();
    if (!spec.space && !has_files_voxels(catalog, subject)) {
      fail(ErrorCode::kSpec,
           "{}.space: missing, and the spec resamples, turns or crops subject {}; write stored if the table counts the "
           "file's own voxels, voxels if it counts the stream's, or world",
           spec.key, subject.id);
    }
    if (spec.is_stored) places_ = inverse_of(onto_file(subject)).value();
    if (spec.is_in_world()) places_ = world_to_stream(catalog, subject, *spec.space);
    for (int from = 0; from < subject.shape.rank(); ++from) {
      const double size_unit = table.size_units_[from];
      const auto in_own_unit = [&](double unit) { return unit > 0 && subject.unit > 0 ? unit / subject.unit : 1; };
      for (int axis = 0; axis < subject.shape.rank(); ++axis) {
        double& half = halves_.matrix[axis][from];
        half = std::abs(places_.matrix[axis][from]) * in_own_unit(size_unit);
        places_.matrix[axis][from] *= in_own_unit(table.place_units_[from]);
        if (spec.is_in_world() || size_unit == 0 || half == 0) continue;
        if (subject.voxel[axis] <= 0) {
          fail(ErrorCode::kData, "{}: has sizes as lengths, but subject {} has no spacing; state its source's spacing",
               spec.path, subject.id);
        }
        half = in_own_unit(size_unit) / subject.voxel[axis];
      }
    }
  }

  [[nodiscard]] Span operator()(const Span& middles, const Point& half) const {
    const Point reach = halves_(half);
    Span span{places_.offset, places_.offset};
    for (int axis = 0; axis < kMaxSpatialRank; ++axis) {
      for (int from = 0; from < kMaxSpatialRank; ++from) {
        const double weight = places_.matrix[axis][from];
        span.low[axis] += std::min(weight * middles.low[from], weight * middles.high[from]);
        span.high[axis] += std::max(weight * middles.low[from], weight * middles.high[from]);
      }
      span.low[axis] -= reach[axis];
      span.high[axis] += reach[axis];
    }
    return span;
  }
  [[nodiscard]] Span operator()(const Record& record) const {
    return (*this)({record.middle, record.middle}, record.half);
  }

 private:
  VoxelMap places_;
  VoxelMap halves_;
};

// Its arguments are borrowed.
class AnnotationTable::Builder {
 public:
  Builder(const AnnotationTable& owner, Storage& storage, CsvReader& table, TableWriter& writer, Heartbeat heartbeat)
      : owner_(owner),
        spec_(owner.spec_),
        columns_(owner.columns_),
        catalog_(owner.catalog_),
        storage_(storage),
        table_(table),
        writer_(writer),
        heartbeat_(heartbeat),
        counts_share_(storage.budget.reserve(catalog_.size() * 8, "reading " + spec_.path)),
        counts_(catalog_.size()) {}

  void build() {
    while (table_.next()) {
      heartbeat_();
      if (!find_subject()) continue;
      const std::optional<Record> record = read_record();
      if (!record) continue;
      check_place(*record);
      add(*record);
    }
    count_strangers();
    flush();
    std::ranges::sort(runs_, {}, [](const Run& run) { return std::pair(run.subject, run.first); });
    writer_.append(std::as_bytes(std::span(runs_)));
    footer_.runs = std::ssize(runs_);
    footer_.most = std::ranges::max(counts_);
    writer_.append(bytes_of_value(footer_));
  }

 private:
  // False if the row is of a subject that the stream lacks.
  bool find_subject() {
    const std::string& id = table_.text(table_.id_column());
    if (subject_ && subject_->id == id) return true;
    const std::optional<int64_t> found = catalog_.find(id);
    if (!found && !catalog_.spec().selection.narrows()) {
      fail(
          ErrorCode::kData,
          "{}: there is no subject '{}'; write ids as the paths have them, such as '{}', in a column named id, or list "
          "the subjects that you have in subjects",
          table_.where(), id, catalog_.id(0));
    }
    if (!found) {
      ++others_[id];
      if (others_.size() == kIdsInALookUp) count_strangers();
      return false;
    }
    flush();
    number_ = *found;
    subject_ = catalog_.open(number_);
    placer_.emplace(owner_, *subject_);
    return true;
  }

  // The rows of another part's subjects are to be expected, but an id that no file has may be a slip.
  void count_strangers() {
    std::vector<std::string> ids;
    ids.reserve(others_.size());
    for (const auto& [id, count] : others_) ids.push_back(id);
    for (const std::string& id : unmatched_ids(storage_, catalog_.spec().sources, std::move(ids), heartbeat_)) {
      footer_.strangers += others_.at(id);
    }
    others_.clear();
  }

  double number(size_t column) {
    const double value = table_.number(column);
    if (std::abs(value) < 0x1p60) return value;
    fail(ErrorCode::kData, "{}: {} is '{}'; give a number, or leave all the row's coordinates blank", table_.where(),
         table_.header()[column], table_.text(column));
  }

  // Nothing for a row that only says that a subject has no such thing.
  std::optional<Record> read_record() {
    const auto is_missing = [&](size_t column) { return table_.is_missing(column); };
    if (std::ranges::all_of(columns_.first, is_missing)) return std::nullopt;
    Record record{.label = read_label()};
    for (int i = 0; i < owner_.axes_.rank(); ++i) {
      const int64_t axis = owner_.axes_[i];
      const double first = record.middle[axis] = number(columns_.first[i]);
      if (columns_.form == Form::kPoint) continue;
      const double size = size_on(i, first);
      record.half[axis] = std::abs(size) / 2;
      // A corner counts voxels from their edge, and a middle from their own.
      if (columns_.form != Form::kMiddleAndSize) record.middle[axis] += size / 2 - (spec_.is_in_world() ? 0 : 0.5);
    }
    return record;
  }

  double size_on(int place, double first) {
    const size_t column = columns_.second[place];
    double size = number(column) * (columns_.is_radius ? 2 : 1);
    const bool is_corner = columns_.form == Form::kCorners;
    if (is_corner) size += (spec_.is_inclusive ? 1 : 0) - first;
    // The world's axes may run against the file's, so its corners come in either order.
    if (size > 0 || (size < 0 && is_corner && spec_.is_in_world())) return size;
    const bool may_include = size == 0 && is_corner && !spec_.is_inclusive && !spec_.is_in_world();
    fail(ErrorCode::kData, "{}: {} is '{}', which leaves the box empty; fix or delete the row{}", table_.where(),
         table_.header()[column], table_.text(column),
         may_include ? ", or if that is its last voxel, give " + spec_.key + " inclusive: true" : "");
  }

  int64_t read_label() {
    if (!columns_.label) return counts_[number_] + 1;
    const size_t column = *columns_.label;
    if (const auto named = spec_.classes.find(table_.text(column)); named != spec_.classes.end()) return named->second;
    if (spec_.classes.empty() && table_.is_number(column)) {
      const double value = table_.number(column);
      if (value == std::floor(value) && std::abs(value) < 0x1p53) return static_cast<int64_t>(value);
    }
    if (printable(table_.text(column)) != table_.text(column)) {
      fail(ErrorCode::kData, "{}: {} is '{}', which is not UTF-8 text; save the table as CSV UTF-8", table_.where(),
           table_.header()[column], table_.text(column));
    }
    fail(ErrorCode::kData,
         "{}: {} is '{}', which is no label; give each text its number in {}.classes, or name another column in label",
         table_.where(), table_.header()[column], table_.text(column), spec_.key);
  }

  // A row beside its file means that the table was misread.
  void check_place(const Record& record) const {
    const Span span = (*placer_)(record);
    const VoxelMap onto = onto_file(*subject_);
    const Point one = onto(span.low);
    const Point other = onto(span.high);
    const Coords& shape = subject_->grid.source_shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto [low, high] = std::minmax(one[axis], other[axis]);
      if (high >= -0.5 && low <= static_cast<double>(shape[axis])) continue;
      fail(
          ErrorCode::kData,
          "{}: falls at {:.1f} on axis {} of subject {} ({}), outside it; check {}.space and the order of the columns, "
          "or leave the row's coordinates blank",
          table_.where(), (low + high) / 2, axis, subject_->id, shape_text(shape), spec_.key);
    }
  }

  void add(const Record& record) {
    if (records_.size() == kRecordsInARun) flush();
    records_.push_back(record);
    ++counts_[number_];
    footer_.digest.add(number_).add(bytes_of_value(record));
  }

  void flush() {
    if (records_.empty()) return;
    Run run{number_, footer_.records, std::ssize(records_), {records_[0].middle, records_[0].middle}};
    for (const Record& record : records_) {
      for (int axis = 0; axis < kMaxSpatialRank; ++axis) {
        run.middles.low[axis] = std::min(run.middles.low[axis], record.middle[axis]);
        run.middles.high[axis] = std::max(run.middles.high[axis], record.middle[axis]);
        run.half[axis] = std::max(run.half[axis], record.half[axis]);
      }
    }
    if (runs_.size() == runs_.capacity()) {
      const int64_t room = 2 * std::ssize(runs_) + 256;
      Budget::Share share =
          storage_.budget.reserve(room * kRunBytes, "reading " + spec_.path, "sort it by id, or raise --memory");
      runs_.reserve(room);
      runs_share_ = std::move(share);
    }
    runs_.push_back(run);
    writer_.append(std::as_bytes(std::span(records_)));
    footer_.records += run.count;
    records_.clear();
  }

  const AnnotationTable& owner_;
  const AnnotationSpec& spec_;
  const AnnotationColumns& columns_;
  const Catalog& catalog_;
  Storage& storage_;
  CsvReader& table_;
  TableWriter& writer_;
  Heartbeat heartbeat_;
  Budget::Share counts_share_;
  std::vector<int64_t> counts_;  // of each subject's rows so far
  Budget::Share runs_share_;
  std::vector<Run> runs_;
  std::vector<Record> records_;            // of the run that is being filled
  std::map<std::string, int64_t> others_;  // rows by id
  Footer footer_;

  // Of the last row.
  int64_t number_ = 0;
  std::shared_ptr<const Subject> subject_;
  std::optional<Placer> placer_;
};

AnnotationTable::AnnotationTable(const OutputContext& context, const AnnotationSpec& spec, bool are_boxes)
    : catalog_(context.catalog), spec_(spec) {
  Storage& storage = context.storage;
  const std::shared_ptr<const File> file = storage.files.open(storage.roots.expand(spec.path));
  const auto heartbeat = [&] { context.reporter.progress(are_boxes ? "reading boxes" : "reading landmarks", 0, 0); };
  CsvReader rows(file, heartbeat);
  columns_ = find_annotation_columns(rows, spec, are_boxes, catalog_.first().shape.rank());
  axes_ = find_axes();
  find_units(rows);
  if (spec.is_inclusive && columns_.form != Form::kCorners) {
    fail(ErrorCode::kSpec, "{}.inclusive: is for a table of corners, and this one has sizes; remove it", spec.key);
  }

  // Building checks the rows against the subjects, so all that places them counts.
  Digest key = digest().add(kFormatVersion).add(file->version()).add(catalog_.digest()).add(catalog_.id(0));
  key.add(static_cast<int64_t>(columns_.form)).add(columns_.label ? static_cast<int64_t>(*columns_.label) : -1);
  key.add(std::as_bytes(std::span(columns_.first)))
      .add(std::as_bytes(std::span(columns_.second)))
      .add(shape_text(axes_));
  key.add(spec.is_inclusive ? 1 : 0).add(catalog_.spec().selection.narrows() ? 1 : 0).add(spec.space ? 1 : 0);
  key.add(bytes_of_value(catalog_.first().to_world)).add(catalog_.spec().orientation);
  for (const auto& [name, label] : spec.classes) key.add(name).add(label);
  for (int64_t subject = 0; subject < catalog_.size(); ++subject)
    key.add(static_cast<int64_t>(catalog_.stamp(subject)));
  const auto build = [&](TableWriter& writer) { Builder(*this, storage, rows, writer, heartbeat).build(); };
  table_ = require_table(storage, {"annotations", file->name(), key, key, build}, heartbeat);

  const int64_t body = table_->size() - static_cast<int64_t>(sizeof footer_);
  footer_ = table_->get<Footer>(body);
  if (body != footer_.records * kRecordBytes + footer_.runs * kRunBytes) table_->fail_damaged();
  if (footer_.strangers == 0) return;
  const std::string fault = fmt::format(
      "{}: {} rows have ids that no file has, and are left out; write ids as the paths have them, such as '{}'",
      file->name(), footer_.strangers, catalog_.id(0));
  if (footer_.records == 0) fail(ErrorCode::kData, "{}", fault);
  context.reporter.warn(fault);
}

Coords AnnotationTable::find_axes() const {
  const CatalogSpec& catalog = catalog_.spec();
  const Subject& model = catalog_.first();
  const PointColumns points{.coordinates = columns_.first,
                            .axis_names = columns_.letters,
                            .header = std::vector<std::string>(std::ranges::max(columns_.first) + 1),
                            .are_stated = true};
  if (spec_.is_in_world()) return world_axes_of_coordinates(points);
  if (!spec_.is_stored) return axes_of_coordinates(points, catalog, model);
  const std::string own =
      axis_letters(reference_of(catalog, model), catalog.sources[reference_source(catalog.sources)]);
  Coords axes;
  for (const char letter : columns_.letters) {
    if (letter != ' ' && own.find(letter) == std::string::npos) {
      fail(ErrorCode::kData, "{}: has the axis {}, but the files have {}; name its columns in {}, slowest axis first",
           spec_.path, letter, own, spec_.key);
    }
    axes.push_back(letter == ' ' ? axes.rank() : static_cast<int64_t>(own.find(letter)));
  }
  return axes;
}

void AnnotationTable::find_units(const CsvReader& table) {
  const auto unit_of = [&](size_t column) { return unit_of_heading(plain_name(table.header()[column])); };
  for (int i = 0; i < axes_.rank(); ++i) {
    const double place = place_units_[axes_[i]] = unit_of(columns_.first[i]);
    if (place > 0 && !spec_.is_in_world()) {
      fail(ErrorCode::kData,
           "{}: {} is a length, not a voxel's index; give {} a space: LPS or RAS for a medical scan, else world",
           table.where(), table.header()[columns_.first[i]], spec_.key);
    }
    if (columns_.form == Form::kPoint) continue;
    const double size = unit_of(columns_.second[i]);
    size_units_[axes_[i]] = size > 0 ? size : place;
    // With no unit of its own, a place in the world is in the subject's.
    const double same = place > 0 || !spec_.is_in_world() ? place : catalog_.first().unit;
    if (columns_.form == Form::kMiddleAndSize || size == 0 || size == same) continue;
    fail(ErrorCode::kData, "{}: {} is in another unit than {}; give both in one", table.where(),
         table.header()[columns_.second[i]], table.header()[columns_.first[i]]);
  }
}

Digest AnnotationTable::digest() const {
  Digest digest = footer_.digest;
  digest.add(static_cast<int64_t>(spec_.space.value_or(Space::kVoxels))).add(spec_.is_stored ? 1 : 0);
  return digest.add(bytes_of_value(place_units_)).add(bytes_of_value(size_units_));
}

void AnnotationTable::for_each(const Sample& sample, FunctionRef<bool(const Span&)> may_matter,
                               FunctionRef<void(const Span&, int64_t)> visit) const {
  const auto run_at = [&](int64_t nth) { return table_->get<Run>(footer_.records * kRecordBytes + nth * kRunBytes); };
  const int64_t first = first_where(footer_.runs, [&](int64_t nth) { return run_at(nth).subject >= sample.subject; });
  std::optional<Placer> placer;
  std::array<Record, kRecordsInARun> room;
  for (int64_t nth = first; nth < footer_.runs; ++nth) {
    const Run run = run_at(nth);
    if (run.subject != sample.subject) return;
    if (run.count < 0 || run.count > std::ssize(room)) table_->fail_damaged();
    if (!placer) placer.emplace(*this, *sample.opened);
    if (!may_matter((*placer)(run.middles, run.half))) continue;
    const std::span<Record> records = std::span(room).first(run.count);
    table_->read(run.first * kRecordBytes, std::as_writable_bytes(records));
    for (const Record& record : records) visit((*placer)(record), record.label);
  }
}

}  // namespace patchfeed
