#include "sampling/sampler.h"

#include "base/error.h"

namespace patchfeed {

void Sampler::places_touching(int64_t /*subject*/, const Box& /*block*/, PlaceSink /*visit*/) const {
  fail(ErrorCode::kInternal, "shard: this sampler has no implementation of it");
}

std::unique_ptr<Sampler> make_sampler(const SamplerContext& context) {
  using Factory = std::unique_ptr<Sampler> (*)(const SamplerContext&);
  constexpr std::array<std::pair<std::string_view, Factory>, 7> kSamplers{{
      {"dense", make_dense_sampler},
      {"grid", make_grid_sampler},
      {"label", make_targeted_sampler},
      {"points", make_point_sampler},
      {"uniform", make_uniform_sampler},
      {"weighted", make_targeted_sampler},
      {"whole", make_whole_sampler},
  }};
  for (const auto& [kind, make] : kSamplers) {
    if (kind == context.spec.kind) return make(context);
  }
  fail(ErrorCode::kInternal, "sampler.kind: '{}' has no implementation", context.spec.kind);
}

}  // namespace patchfeed
