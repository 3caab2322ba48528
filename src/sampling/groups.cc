#include "sampling/groups.h"

#include <numeric>

#include "base/error.h"
#include "base/random.h"

namespace patchfeed {
namespace {

// The voxels of its largest source, then every source's shape.
std::vector<int64_t> size_key(const Catalog& catalog, int64_t subject) {
  std::vector<int64_t> key{0};
  for (size_t source = 0; source < catalog.spec().sources.size(); ++source) {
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

Groups::Groups(const Catalog& catalog, const SamplerSpec& spec, uint64_t seed, Budget& budget)
    : shuffle_(spec.shuffle), seed_(seed), starts_{0} {
  constexpr std::string_view kWhat = "sampler.max_voxels: the subjects by size";
  const size_t width = size_key(catalog, 0).size();
  const Budget::Share sorting = budget.reserve(8 * (static_cast<int64_t>(width) + 5) * catalog.size(), kWhat);
  std::vector<int64_t> keys;
  keys.reserve(width * catalog.size());
  for (int64_t subject = 0; subject < catalog.size(); ++subject) {
    std::ranges::copy(size_key(catalog, subject), std::back_inserter(keys));
  }
  const auto key = [&](int64_t subject) { return std::span(keys).subspan(subject * width, width); };
  const auto is_smaller = [&](int64_t a, int64_t b) { return std::ranges::lexicographical_compare(key(a), key(b)); };
  by_size_.resize(catalog.size());
  std::iota(by_size_.begin(), by_size_.end(), 0);
  std::ranges::stable_sort(by_size_, is_smaller);
  if (const int64_t largest = by_size_.back(); key(largest)[0] > spec.max_voxels) {
    fail(ErrorCode::kData,
         "sampler.max_voxels: subject {} alone has {} voxels; raise it to that, or exclude the subject",
         catalog.id(largest), key(largest)[0]);
  }

  std::vector<Load> loads(catalog.spec().sources.size());
  for (int64_t place = 0; place < std::ssize(by_size_); ++place) {
    const auto add = [&] {
      bool fits = true;
      for (size_t source = 0; source < loads.size(); ++source) {
        fits &= loads[source].add_within(catalog.region(by_size_[place], source).size, spec);
      }
      return fits;
    };
    if (place == 0 || is_smaller(by_size_[place - 1], by_size_[place])) run_starts_.push_back(place);
    if (add()) continue;
    starts_.push_back(place);
    std::ranges::fill(loads, Load());
    add();
  }
  starts_.push_back(std::ssize(by_size_));
  run_starts_.push_back(std::ssize(by_size_));
  // Each epoch in recent_ has an entry for each group.
  share_ = budget.reserve(8 * static_cast<int64_t>(by_size_.size() + run_starts_.capacity() + 3 * starts_.capacity()),
                          kWhat);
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
