#include "base/random.h"
#include "sampling/sampler.h"

namespace patchfeed {
namespace {

class WholeSampler final : public Sampler {
 public:
  explicit WholeSampler(const SamplerContext& context)
      : spec_(context.spec), seed_(context.seed), catalog_(context.catalog) {}

  [[nodiscard]] int64_t size() const override { return catalog_.size(); }

  [[nodiscard]] Sample at(int64_t epoch, int64_t index, Reader& /*reader*/) const override {
    const int64_t subject =
        spec_.shuffle ? Permutation(size(), draw(seed_, DrawStream::kRowOrder, epoch, 0))(index) : index;
    return {subject, center_of(catalog_.region(subject))};
  }

  void places_touching(int64_t subject, const Box& /*block*/, PlaceSink visit) const override {
    visit(subject, subject + 1);
  }

  [[nodiscard]] Digest settings_digest() const override {
    return Digest().add("whole").add(spec_.shuffle ? 1 : 0).add(spec_.packed ? 1 : 0);
  }
  [[nodiscard]] Digest index_digest() const override { return {}; }
  [[nodiscard]] int64_t index_bytes() const override { return 0; }

 private:
  SamplerSpec spec_;
  uint64_t seed_;
  const Catalog& catalog_;
};

}  // namespace

std::unique_ptr<Sampler> make_whole_sampler(const SamplerContext& context) {
  return std::make_unique<WholeSampler>(context);
}

}  // namespace patchfeed
