#include "formats/b2nd/library.h"

#include <memory>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/aligned_heap.h"
#include "formats/codecs.h"

#ifdef PATCHFEED_BLOSC2
#include <blosc2.h>
#endif

namespace patchfeed::b2nd {

// Four buffers of a block, and zstd's context and dictionary.
int64_t library_bytes(int64_t block_bytes) { return 4 * block_bytes + 512 * kKiB; }

#ifdef PATCHFEED_BLOSC2

void require_library(const std::string& /*name*/) {}

// blosc2_init() is never called. Contexts do not need it, and it would let a file name a plugin to be loaded.
void decompress_chunk(std::span<const std::byte> chunk, int64_t block_bytes, std::span<std::byte> out) {
  // A context keeps its buffers, so a thread keeps only one that is small enough for its own allowance.
  constexpr int64_t kLargestKeptBlock = 128 * kKiB;
  thread_local std::unique_ptr<blosc2_context, void (*)(blosc2_context*)> context(nullptr, blosc2_free_ctx);
  if (!context || block_bytes > kLargestKeptBlock) keep_aligned_buffers_reusable(out.size());
  if (!context) {
    blosc2_dparams parameters{};
    parameters.nthreads = 1;
    context.reset(blosc2_create_dctx(parameters));
    if (!context) throw std::bad_alloc();
  }
  const int made = blosc2_decompress_ctx(context.get(), chunk.data(), static_cast<int32_t>(chunk.size()), out.data(),
                                         static_cast<int32_t>(out.size()));
  const bool is_sound = std::cmp_equal(made, out.size());
  if (!is_sound || block_bytes > kLargestKeptBlock) context.reset();
  if (!is_sound) throw ChunkFault("its Blosc2 data is damaged");
}

#else

void require_library(const std::string& name) {
  fail(ErrorCode::kData,
       "{}: is a Blosc2 array, which this build of patchfeed leaves out; build it with -DPATCHFEED_BLOSC2=ON, or save "
       "the array with numpy.save",
       name);
}

void decompress_chunk(std::span<const std::byte> /*chunk*/, int64_t /*block_bytes*/, std::span<std::byte> /*out*/) {
  throw ChunkFault("this build of patchfeed leaves Blosc2 out");
}

#endif

}  // namespace patchfeed::b2nd
