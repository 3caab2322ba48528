#pragma once

#include <functional>
#include <vector>

#include "catalog/scan.h"
#include "catalog/subject_table.h"

namespace patchfeed {

// The voxels at which a sampler aims, within each subject's sampled box.
struct TargetSpec {
  // What a voxel is read as. One that does not count is 0.
  enum class Kind {
    kNonZero,    // a byte, 1 if it is not zero
    kClasses,    // a byte, its label's place in `classes` plus one
    kWeights,    // a float64
    kInstances,  // its label in 64 bits
  };
  static constexpr size_t kMaxClasses = 255;

  Kind kind;
  size_t source;  // with one channel
  // Sources, of each of which some channel must not be zero.
  std::vector<size_t> masks;
  std::vector<Label> classes;
  // If set, it gives the voxels that do not count, from a subject's sampled box. The digest is of all else it goes by.
  std::function<Box(const Box&)> hole;
  Digest hole_digest;
};

// Reads voxels as a TargetSpec sees them. Thread-safe.
class TargetReader {
 public:
  static constexpr int64_t kScratchForAVoxel = 2;

  TargetReader(TargetSpec spec, const CatalogSpec& catalog);

  [[nodiscard]] const TargetSpec& spec() const { return spec_; }
  [[nodiscard]] int64_t element_size() const;
  [[nodiscard]] const SourceArray& array(const Subject& subject) const {
    return subject.sources[spec_.source].arrays.front();
  }
  // Under kInstances, whether the 64 bits are an int64.
  [[nodiscard]] bool is_signed(const Subject& subject) const;

  // Whether the source is_coarse(), and its masks lie on its grid, so that their stored voxels can be read together.
  [[nodiscard]] bool is_coarse(const Subject& subject) const;
  // The voxels under the sampled box.
  [[nodiscard]] Box extent(const Subject& subject, Voxels voxels) const;

  // Fills the dense `out`. Stored voxels ignore the hole. Throws kData for an instance that is no whole number.
  void read(const Subject& subject, const Box& box, Voxels voxels, std::byte* out, std::byte* scratch,
            Reader& reader) const;
  // Visits all of the extent in C order, in bounded memory.
  void scan(const Subject& subject, Voxels voxels, Budget& budget, Advance advance,
            FunctionRef<void(const std::byte* elements, int64_t count)> visit) const;

  // With the sources, and the settings that decide what is read.
  [[nodiscard]] SubjectTable::Recipe recipe(std::string kind, std::string task, std::string_view version) const;

 private:
  TargetSpec spec_;
  std::vector<Relabel> table_;
};

}  // namespace patchfeed
