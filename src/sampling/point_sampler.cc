// The file of points is parsed once into a Table: a record of 8-byte words for each point (subject, coordinates in the
// order of PointColumns, then numbers), and a Footer.
#include <atomic>
#include <bit>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/random.h"
#include "catalog/csv.h"
#include "catalog/discovery.h"
#include "catalog/grid_math.h"
#include "catalog/scan.h"
#include "catalog/table.h"
#include "catalog/world.h"
#include "sampling/points.h"
#include "sampling/sampler.h"

namespace patchfeed {
namespace {

constexpr std::string_view kFormatVersion = "points 4";
// Part of the digest's definition, so frozen.
constexpr size_t kWordsInAWrite = 8192;

constexpr size_t kIdsInALookUp = 4096;

struct Footer {
  int64_t count = 0;
  int64_t strangers = 0;  // rows whose id is that of no file
  Digest digest;
};

// Its context is borrowed.
class PointParser {
 public:
  explicit PointParser(const SamplerContext& context)
      : storage_(context.storage),
        catalog_(context.catalog),
        mask_(context.spec.mask),
        file_(context.storage.files.open(context.storage.roots.expand(context.spec.path))),
        columns_(find_point_columns(context.storage, context.spec)),
        space_(context.spec.space),
        axes_(space_ == Space::kVoxels ? axes_of_coordinates(columns_, context.catalog.spec(), context.catalog.first())
                                       : world_axes_of_coordinates(columns_)),
        allows_strangers_(context.catalog.spec().selection.narrows()) {}

  [[nodiscard]] const File& file() const { return *file_; }
  [[nodiscard]] const Coords& axes() const { return axes_; }
  [[nodiscard]] int64_t bytes_read() const { return bytes_read_; }
  [[nodiscard]] int64_t record_bytes() const {
    return 8 * (1 + std::ssize(columns_.coordinates) + std::ssize(columns_.numbers));
  }

  [[nodiscard]] Digest key(int threads, Heartbeat heartbeat) const {
    Digest digest = Digest().add(kFormatVersion).add(file_->version()).add(allows_strangers_ ? 1 : 0);
    digest.add(std::as_bytes(std::span(columns_.coordinates))).add(shape_text(axes_));
    digest.add(catalog_.digest()).add(catalog_.id(0));
    if (mask_) digest.add(catalog_.version({&*mask_, 1}, threads, heartbeat));
    if (space_ == Space::kVoxels) return digest;
    // The headers place the points, and the first subject shows what the spec makes of those.
    const size_t reference = reference_source(catalog_.spec().sources);
    digest.add(static_cast<int64_t>(space_)).add(catalog_.version({&reference, 1}, threads, heartbeat));
    return digest.add(bytes_of_value(catalog_.first().to_world)).add(bytes_of_value(catalog_.first().unit));
  }

  void build(TableWriter& writer, Heartbeat heartbeat) {
    CsvReader table(file_, heartbeat);
    Reader reader(IoMode::kPread);
    Footer footer;
    std::vector<int64_t> words;
    const auto flush = [&] {
      const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
      footer.digest.add(bytes);
      writer.append(bytes);
      words.clear();
    };
    std::map<std::string, int64_t> others;  // rows by id
    std::optional<Place> place;             // that of the last row
    while (table.next()) {
      bytes_read_ = table.bytes_read();
      heartbeat();
      const std::string& id = table.text(table.id_column());
      if (!place || place->id != id) place = place_of(id);
      if (!place) {
        ++others[id];
        if (others.size() == kIdsInALookUp) footer.strangers += rows_of_no_file(std::exchange(others, {}), heartbeat);
        if (allows_strangers_) continue;
        fail(ErrorCode::kData, "{}: there is no subject '{}'; write ids as the paths have them, such as '{}'",
             table.where(), id, catalog_.id(0));
      }
      const Box point = space_ == Space::kVoxels ? read_point(table, *place) : read_world_point(table, *place);
      if (!counts(point, *place, reader)) continue;
      words.push_back(place->subject);
      for (const int64_t axis : axes_) words.push_back(point.start[static_cast<int>(axis)]);
      for (const size_t column : columns_.numbers) words.push_back(std::bit_cast<int64_t>(table.number(column)));
      ++footer.count;
      if (words.size() >= kWordsInAWrite) flush();
    }
    footer.strangers += rows_of_no_file(others, heartbeat);
    flush();
    writer.append(bytes_of_value(footer));
  }

 private:
  struct Place {
    std::string id;
    Coords shape;
    Box region;
    int64_t subject = 0;
    VoxelMap from_world;  // from the table's own units
  };

  [[nodiscard]] std::optional<Place> place_of(const std::string& id) const {
    const std::optional<int64_t> subject = catalog_.find(id);
    if (!subject) return std::nullopt;
    Place place{id, catalog_.shape(*subject), catalog_.region(*subject), *subject};
    if (space_ == Space::kVoxels) return place;
    const std::shared_ptr<const Subject> opened = catalog_.open(*subject);
    // A medical header that names no unit is in millimetres. Any other adopts the table's.
    const bool is_medical = catalog_.reference(*opened).volume().info().frame == Frame::kPatient;
    const double its_unit = opened->unit == 0 && is_medical ? 1e-3 : opened->unit;
    VoxelMap to_its_unit;
    for (int i = 0; i < axes_.rank(); ++i) {
      const double unit = unit_of_heading(columns_.header[columns_.coordinates[i]]);
      if (unit > 0 && its_unit > 0) to_its_unit.matrix[axes_[i]][axes_[i]] = unit / its_unit;
    }
    place.from_world = world_to_stream(catalog_.spec(), *opened, space_).after(to_its_unit);
    return place;
  }

  // The points of another part's subjects are to be expected, but an id that no file has may be a slip.
  [[nodiscard]] int64_t rows_of_no_file(const std::map<std::string, int64_t>& rows, Heartbeat heartbeat) const {
    std::vector<std::string> ids;
    ids.reserve(rows.size());
    for (const auto& [id, count] : rows) ids.push_back(id);
    int64_t total = 0;
    for (const std::string& id : unmatched_ids(storage_, catalog_.spec().sources, std::move(ids), heartbeat))
      total += rows.at(id);
    return total;
  }

  Box read_point(CsvReader& table, const Place& place) const {
    Box point{place.shape, Coords::filled(place.shape.rank(), 1)};
    for (int i = 0; i < point.rank(); ++i) {
      const size_t column = columns_.coordinates[i];
      const auto axis = static_cast<int>(axes_[i]);
      const double value = table.number(column);
      if (value != std::floor(value) || value < 0 || value >= static_cast<double>(place.shape[axis])) {
        fail(ErrorCode::kData,
             "{}: {} is '{}', no voxel on axis {} of subject {} ({}); give whole indices from 0, "
             "list the columns in sampler.coordinates, slowest axis first, or for lengths write sampler.space: world",
             table.where(), table.header()[column], table.text(column), axis, place.id, shape_text(place.shape));
      }
      point.start[axis] = static_cast<int64_t>(value);
    }
    return point;
  }

  Box read_world_point(CsvReader& table, const Place& place) const {
    Box point{place.shape, Coords::filled(place.shape.rank(), 1)};
    VoxelMap::Vector world{};
    for (int i = 0; i < point.rank(); ++i) world[axes_[i]] = table.number(columns_.coordinates[i]);
    const VoxelMap::Vector voxel = place.from_world(world);
    for (int axis = 0; axis < point.rank(); ++axis) {
      point.start[axis] = std::abs(voxel[axis]) < 0x1p50 ? nearest_voxel(voxel[axis]) : -1;
      if (point.start[axis] >= 0 && point.start[axis] < place.shape[axis]) continue;
      fail(
          ErrorCode::kData,
          "{}: the point falls at {:.1f} on axis {} of subject {} ({}), outside it; check its numbers, their unit, and "
          "whether sampler.space is LPS or RAS",
          table.where(), voxel[axis], axis, place.id, shape_text(place.shape));
    }
    return point;
  }

  bool counts(const Box& point, const Place& place, Reader& reader) const {
    if (!place.region.contains(point)) return false;
    std::byte flag{1};
    if (mask_)
      read_flags(catalog_.open(place.subject)->sources[*mask_].arrays[0], point, Voxels::kStream, &flag, reader);
    return flag != std::byte{0};
  }

  Storage& storage_;
  const Catalog& catalog_;
  std::optional<size_t> mask_;
  std::shared_ptr<const File> file_;
  PointColumns columns_;
  Space space_;
  Coords axes_;  // of each coordinate, among the stream's or the world's
  bool allows_strangers_;
  std::atomic<int64_t> bytes_read_ = 0;
};

class PointSampler final : public Sampler {
 public:
  explicit PointSampler(const SamplerContext& context)
      : shuffle_(context.spec.shuffle), seed_(context.seed), rank_(context.spec.window.rank()) {
    if (context.spec.mask) context.catalog.require_one_channel(*context.spec.mask, "sampler.mask");
    PointParser parser(context);
    const File& table = parser.file();
    axes_ = parser.axes();
    record_bytes_ = parser.record_bytes();
    subjects_ = context.catalog.size();
    const auto heartbeat = [&] { context.reporter.progress("reading points", parser.bytes_read(), table.size()); };
    const Digest key = parser.key(context.threads, heartbeat);
    const auto build = [&](TableWriter& writer) { parser.build(writer, heartbeat); };
    table_ = require_table(context.storage, {"points", table.name(), key, key, build}, heartbeat);
    const int64_t records = table_->size() - static_cast<int64_t>(sizeof footer_);
    footer_ = table_->get<Footer>(records);
    if (records % record_bytes_ != 0 || records / record_bytes_ != footer_.count) table_->fail_damaged();
    if (footer_.count == 0) {
      fail(ErrorCode::kData, "{}: has no point in the stream's subjects, region and mask; check its rows",
           table.name());
    }
    report(context, parser);
  }

  [[nodiscard]] int64_t size() const override { return footer_.count; }

  [[nodiscard]] Sample at(int64_t epoch, int64_t index, Reader& reader) const override {
    const int64_t point = shuffle_ ? Permutation(size(), draw(seed_, DrawStream::kRowOrder, epoch, 0))(index) : index;
    std::array<int64_t, kMaxRank> words{};
    const std::span<int64_t> record = std::span(words).first(1 + rank_);
    reader.copy(table_->file(), point * record_bytes_, std::as_writable_bytes(record));
    if (record[0] < 0 || record[0] >= subjects_) table_->fail_damaged();
    Coords center = axes_;
    for (int i = 0; i < rank_; ++i) center[static_cast<int>(axes_[i])] = record[1 + i];
    return {record[0], center, point};
  }

  [[nodiscard]] size_t number_count() const override { return record_bytes_ / 8 - 1 - rank_; }
  void read_numbers(const Sample& sample, std::span<double> numbers, Reader& reader) const override {
    reader.copy(table_->file(), sample.point * record_bytes_ + 8 * (1 + rank_), std::as_writable_bytes(numbers));
  }

  [[nodiscard]] Digest settings_digest() const override { return Digest().add("points").add(shuffle_ ? 1 : 0); }
  [[nodiscard]] Digest index_digest() const override { return footer_.digest; }
  [[nodiscard]] int64_t index_bytes() const override { return table_->size(); }

 private:
  void report(const SamplerContext& context, const PointParser& parser) const {
    if (footer_.strangers > 0) {
      context.reporter.warn(
          fmt::format("{}: {} rows have ids that no file has, and are left out; write ids as the paths have them",
                      parser.file().name(), footer_.strangers));
    }
  }

  bool shuffle_;
  uint64_t seed_;
  int rank_;
  Coords axes_;
  int64_t subjects_ = 0;
  int64_t record_bytes_ = 0;
  std::shared_ptr<const Table> table_;
  Footer footer_;
};

}  // namespace

std::unique_ptr<Sampler> make_point_sampler(const SamplerContext& context) {
  return std::make_unique<PointSampler>(context);
}

}  // namespace patchfeed
