#include "sampling/groups.h"

#include <numeric>

#include "base/error.h"
#include "base/random.h"

namespace patchfeed {
namespace {

// The voxels of its largest source, then every source's shape.
std::vector<int64_t> size_key(const Catalog& catalog, const Subject& subject) {
  std::vector<int64_t> key{0};
  for (size_t source = 0; source < subject.sources.size(); ++source) {
    const Coords shape = catalog.region(subject, source).size;
    key[0] = std::max(key[0], shape.product());
    key.insert(key.end(), shape.begin(), shape.end());
  }
  return key;
}

// What one source of a group takes in a batch.
struct Load {
  int64_t rows = 0;
  int64_t packed = 0;
  Coords padded;

  [[nodiscard]] bool add_within(const Coords& shape, const SamplerSpec& spec) {
    if (rows++ == 0) padded = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) padded[axis] = std::max(padded[axis], shape[axis]);
    packed += shape.product();
    const int64_t voxels = spec.packed ? packed : checked_product(padded, rows);
    return voxels >= 0 && voxels <= spec.max_voxels && rows <= spec.max_rows;
  }
};

}  // namespace

Groups::Groups(const Catalog& catalog, const SamplerSpec& spec, uint64_t seed)
    : shuffle_(spec.shuffle), seed_(seed), by_size_(catalog.subjects().size()), starts_{0} {
  const std::vector<Subject>& subjects = catalog.subjects();
  std::vector<std::vector<int64_t>> keys;
  keys.reserve(subjects.size());
  for (const Subject& subject : subjects) keys.push_back(size_key(catalog, subject));
  std::iota(by_size_.begin(), by_size_.end(), 0);
  std::ranges::stable_sort(by_size_, [&](int64_t a, int64_t b) { return keys[a] < keys[b]; });
  if (const int64_t largest = by_size_.back(); keys[largest][0] > spec.max_voxels) {
    fail(ErrorCode::kData,
         "sampler.max_voxels: subject {} alone has {} voxels; raise it to that, or exclude the subject",
         subjects[largest].id, keys[largest][0]);
  }

  std::vector<Load> loads(catalog.spec().sources.size());
  for (int64_t place = 0; place < std::ssize(by_size_); ++place) {
    const auto add = [&] {
      bool fits = true;
      for (size_t source = 0; source < loads.size(); ++source) {
        fits &= loads[source].add_within(catalog.region(subjects[by_size_[place]], source).size, spec);
      }
      return fits;
    };
    if (place == 0 || keys[by_size_[place]] != keys[by_size_[place - 1]]) run_starts_.push_back(place);
    if (add()) continue;
    starts_.push_back(place);
    std::ranges::fill(loads, Load());
    add();
  }
  starts_.push_back(std::ssize(by_size_));
  run_starts_.push_back(std::ssize(by_size_));
}

int64_t Groups::group_at(int64_t epoch, int64_t nth) const {
  return shuffle_ ? Permutation(size(), draw(seed_, DrawStream::kGroupOrder, epoch, 0))(nth) : nth;
}

int64_t Groups::first_index(int64_t epoch, int64_t nth) const {
  const std::lock_guard lock(mutex_);
  auto& [known_epoch, firsts] = recent_[epoch % 2];
  if (firsts.empty() || known_epoch != epoch) {
    known_epoch = epoch;
    firsts.assign(1, 0);
    for (int64_t earlier = 0; earlier + 1 < size(); ++earlier) {
      const int64_t group = group_at(epoch, earlier);
      firsts.push_back(firsts.back() + starts_[group + 1] - starts_[group]);
    }
  }
  return firsts[nth];
}

Groups::Group Groups::at(int64_t epoch, int64_t nth) const {
  const int64_t number = group_at(epoch, nth);
  Group group{first_index(epoch, nth)};
  for (int64_t place = starts_[number]; place < starts_[number + 1]; ++place) {
    const auto run_end = std::ranges::upper_bound(run_starts_, place);
    const int64_t first = *(run_end - 1);
    const Permutation equals(*run_end - first, draw(seed_, DrawStream::kGroupOrder, epoch, first, 1));
    group.subjects.push_back(by_size_[shuffle_ ? first + equals(place - first) : place]);
  }
  return group;
}

}  // namespace patchfeed
