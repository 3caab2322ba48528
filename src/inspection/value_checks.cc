#include "inspection/value_checks.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "catalog/scan.h"
#include "catalog/source_files.h"
#include "inspection/value_tally.h"
#include "recipe/field.h"

namespace patchfeed {
namespace {

using Severity = Problem::Severity;

constexpr size_t kMostLabelsCompared = 65536;

class ValueCheck {
 public:
  ValueCheck(const VolumeInUse& use, const JobSpec& job, ProblemSink sink)
      : use_(use), source_(job.catalog.sources[use.source]), volume_(use.arrays.front().volume()), sink_(sink) {
    const DType own = volume_.info().encoding.value_dtype();
    for (const FieldSpec& field : job.fields) {
      if (field.source != use.source) continue;
      if (field.dtype.value_or(own) != own && !field.normalize) converted_.push_back(&field);
      // Only these can meet a value that a stream refuses.
      const DType stored = volume_.info().encoding.dtype;
      const Conversion conversion{&field, field.dtype.value_or(field.normalize ? DType::kFloat32 : own),
                                  is_computed(field, source_, job)};
      const bool changes = conversion.is_computed || conversion.dtype != stored;
      if (changes && (source_.is_label || (kind_of(stored) != 'f' && size_of(stored) >= 4)))
        checked_.push_back(conversion);
    }
    is_weight_ = job.sampler.traits().target == SamplerTraits::Target::kWeights && job.sampler.source == use.source;
    // A spec that changes the labels has a numbering of its own.
    const bool is_as_stored = source_.remap.empty() && source_.classes.empty() && source_.colors.empty();
    if (use.listed != nullptr && source_.is_label && is_as_stored) tally_.max_classes = kMostLabelsCompared;
  }

  void scan(Budget& budget, Heartbeat heartbeat) {
    volume_.prepare(heartbeat);
    if (use_.voxels.empty()) return;
    for (const SourceArray& array : use_.arrays) {
      // Writers leave out chunks that hold nothing but the fill value, as most of a label's do.
      const Box all = in_channel(array.extent().start[0], use_.voxels);
      array.list_reads({all.start, prepend(array.extent().size[0], use_.voxels.size)},
                       [&](const Volume& volume, const Box& box) {
                         if (!source_.is_label && (!chunks_ || chunks_->absent == 0))
                           chunks_ = volume.count_chunks(box, heartbeat);
                       });
      for (int64_t channel = array.extent().start[0]; channel < array.extent().end(0); ++channel) {
        for_each_slab(array, use_.voxels, sizeof(double), budget, heartbeat,
                      [&](const Box& slab, std::byte* buffer) { scan_slab(array, channel, slab, buffer); });
      }
    }
  }

  void report() const {
    if (chunks_ && chunks_->absent > 0) {
      say(Severity::kWarning, "absent",
          "{} of its {} chunks are absent, such as {}, and read as the fill value; unless that part is empty, copy the "
          "array again",
          chunks_->absent, chunks_->all, chunks_->first_absent);
    }
    const int64_t not_finite = tally_.nans + tally_.infinities;
    if (not_finite > 0) {
      say(Severity::kError, "nan", "holds {} NaN and {} infinite values; replace them{}", tally_.nans,
          tally_.infinities,
          tally_.nans > 0 ? ", or count NaN as outside with sources." + source_.name + ".nodata: nan" : "");
    }
    if (is_weight_ && tally_.lowest < 0) {
      say(Severity::kError, "range", "holds the weight {:g}; give weights of 0 or more", tally_.lowest);
    }
    if (source_.is_label) {
      report_labels(not_finite == 0);
    } else {
      report_image();
    }
  }

 private:
  struct Conversion {
    const FieldSpec* field;
    DType dtype;
    bool is_computed;
  };

  void scan_slab(const SourceArray& array, int64_t channel, const Box& slab, std::byte* buffer) {
    Reader reader(IoMode::kPread);
    const auto read_as = [&](DType dtype, bool exactly, const ValueRules& rules) {
      return read_values(array, channel, slab, Voxels::kStored, {volume_.info().encoding, dtype, exactly, rules},
                         size_of(dtype), buffer, reader);
    };
    array.read_ahead(in_channel(channel, slab));
    read_as(DType::kFloat64, false, array.rules());
    tally_.add({reinterpret_cast<const double*>(buffer), static_cast<size_t>(slab.size.product())});
    // The stream's own conversion decides whether a value fits.
    for (const Conversion& one : checked_) {
      const ValueRules rules =
          one.is_computed ? array.computed_rules(one.dtype) : array.field_rules(one.dtype, one.field->fill);
      if (too_narrow_ == nullptr && !read_as(one.dtype, source_.is_label, rules)) too_narrow_ = &one;
    }
  }

  void report_labels(bool all_finite) const {
    if (tally_.fractions > 0) {
      say(Severity::kError, "fractional",
          "{} voxels hold fractions, such as {:g}, which are no labels; resample labels by nearest voxel, or give "
          "sources.{} kind: image if they are probabilities",
          tally_.fractions, tally_.a_fraction, source_.name);
    } else if (too_narrow_ != nullptr && all_finite) {
      say(Severity::kError, "range",
          "has labels from {:.0f} to {:.0f}{}, which {} cannot all hold; widen fields.{}.dtype", tally_.lowest,
          tally_.highest, volume_.info().nodata ? fmt::format(" and the nodata {}", *volume_.info().nodata) : "",
          name_of(too_narrow_->dtype), too_narrow_->field->name);
    } else if (all_finite) {
      report_unlisted();
    }
    if (all_finite && tally_.lowest == 0 && tally_.highest == 0) {
      say(Severity::kWarning, "empty", "has no label but 0; if that is a mistake, fix it or exclude subject {}",
          use_.subject);
    }
  }

  void report_unlisted() const {
    std::set<double> unlisted;
    for (const auto& [value, count] : tally_.classes) {
      if (std::abs(value) > 0x1p53 || !use_.listed->lists(std::llround(value))) unlisted.insert(value);
    }
    if (unlisted.empty()) return;
    std::vector<std::string> labels;
    labels.reserve(unlisted.size());
    for (const double value : unlisted) labels.push_back(fmt::format("{:.0f}", value));
    say(Severity::kWarning, "classes",
        "has labels that {} does not list: {}; list them there, or change them with sources.{}.remap",
        use_.listed->path, list_text(labels, 8), source_.name);
  }

  void report_image() const {
    if (too_narrow_ != nullptr) {
      say(Severity::kError, "kind", "{}", rounding_fault(too_narrow_->field->name, source_.name));
    }
    // A mask or a map of weights may well be the same everywhere.
    const bool may_be_even = tally_.lowest != 0 && (is_weight_ || volume_.info().encoding.dtype == DType::kBool);
    if (tally_.finite > 1 && tally_.lowest == tally_.highest && !may_be_even) {
      say(Severity::kWarning, "empty", "holds nothing but {:g}; if that is a mistake, fix it or exclude subject {}",
          tally_.lowest, use_.subject);
    }
    for (const FieldSpec* field : converted_) {
      const DType dtype = *field->dtype;
      const auto fits = [&](double value) {
        return can_hold(dtype, kind_of(dtype) == 'f' ? value : std::nearbyint(value));
      };
      if (tally_.finite == 0 || dtype == DType::kBool || (fits(tally_.lowest) && fits(tally_.highest))) continue;
      return say(Severity::kWarning, "range",
                 "has values from {:g} to {:g}, which saturate in {}; widen fields.{}.dtype, or normalize",
                 tally_.lowest, tally_.highest, name_of(dtype), field->name);
    }
  }

  template <typename... Args>
  void say(Severity severity, std::string_view kind, fmt::format_string<Args...> text, Args&&... args) const {
    sink_({severity, kind, volume_.name(), use_.subject,
           volume_.name() + ": " + fmt::format(text, std::forward<Args>(args)...)});
  }

  const VolumeInUse& use_;
  const SourceSpec& source_;
  Volume& volume_;
  ProblemSink sink_;
  std::vector<const FieldSpec*> converted_;  // those that serve its values in another dtype
  bool is_weight_ = false;
  ValueTally tally_;
  std::optional<ChunkCount> chunks_;
  std::vector<Conversion> checked_;
  const Conversion* too_narrow_ = nullptr;
};

}  // namespace

void check_values(const VolumeInUse& use, const JobSpec& job, Budget& budget, Heartbeat heartbeat, ProblemSink sink) {
  if (is_stand_in(use.arrays.front().volume())) return;
  ValueCheck check(use, job, sink);
  const Problem unreadable{Severity::kError, "unreadable", use.arrays.front().volume().name(), use.subject};
  if (attempt(unreadable, sink, [&] { check.scan(budget, heartbeat); })) check.report();
}

}  // namespace patchfeed
