#include "inspection/trial.h"

#include <algorithm>

#include "catalog/subject_opener.h"
#include "catalog/viewpoint.h"

namespace patchfeed {
namespace {

double coverage_of(const SourceArray& array, const Coords& shape) {
  if (!array.is_partial()) return 1;
  constexpr int64_t kPoints = 8;
  const VoxelMap map = array.to_stored();
  const Coords lattice = Coords::filled(shape.rank(), kPoints);
  int64_t inside = 0;
  for (int64_t nth = 0; nth < lattice.product(); ++nth) {
    const Coords point = unravel(nth, lattice);
    VoxelMap::Vector from{};
    for (int axis = 0; axis < shape.rank(); ++axis)
      from[axis] = (static_cast<double>(point[axis]) + 0.5) * static_cast<double>(shape[axis]) / kPoints - 0.5;
    const VoxelMap::Vector to = map(from);
    bool is_inside = true;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      is_inside &= to[axis] + 0.5 >= static_cast<double>(array.extent().start[axis + 1]) &&
                   to[axis] + 0.5 < static_cast<double>(array.extent().end(axis + 1));
    }
    inside += is_inside ? 1 : 0;
  }
  return std::min(0.99, static_cast<double>(inside) / static_cast<double>(lattice.product()));
}

TriedSubject summary_of(const CatalogSpec& spec, const Subject& subject) {
  const ArrayInfo& info = reference_of(spec, subject).volume().info();
  TriedSubject tried{subject.sampled.size,
                     {subject.voxel.begin(), subject.voxel.begin() + subject.shape.rank()},
                     subject.unit,
                     subject.time_axes};
  if (info.affine && info.frame == Frame::kPatient) tried.orientation = orientation_of(*info.affine);
  tried.id = subject.id;
  tried.is_in_degrees = info.frame == Frame::kMap && subject.unit == 0;
  for (const Source& source : subject.sources) {
    double least = 1;
    for (const SourceArray& array : source.arrays) {
      if (!array.volume().info().is_cropped) least = std::min(least, coverage_of(array, subject.shape));
    }
    tried.coverage.push_back(least);
    tried.dtypes.push_back(source.arrays.front().volume().info().encoding.value_dtype());
    tried.channels.push_back(source.channels());
  }
  return tried;
}

}  // namespace

Trial try_spec(Storage& storage, CatalogSpec spec, const std::vector<Selected>& subjects, Reporter& reporter) {
  Trial trial;
  bool is_sound = true;
  const auto note = [&](const Problem& problem) {
    if (!problem.is_error()) return;
    is_sound = false;
    if (trial.fault.empty()) trial.fault = problem.message;
  };
  if (subjects.empty() || !attempt({}, note, [&] { settle_sources(storage, spec, subjects); })) return trial;
  const SubjectOpener opener(storage, spec, note, SubjectOpener::Stamps::kNo);
  for (int64_t done = 0; const Selected& one : subjects) {
    reporter.progress("reading headers", done++, std::ssize(subjects));
    Subject subject{.id = one.id, .numbers = one.numbers, .keys = one.keys};
    is_sound = true;
    if (opener.open(subject, note) && is_sound && opener.settle(subject, subject, note) && is_sound) {
      trial.opened.push_back(summary_of(spec, subject));
    } else {
      trial.failed.insert(one.id);
    }
  }
  return trial;
}

}  // namespace patchfeed
