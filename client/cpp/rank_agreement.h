#pragma once

#include <cstdint>
#include <string>

#include "base/system.h"
#include "client/contents.h"
#include "patchfeed/loader.h"
#include "patchfeed/v1/spec.pb.h"

// Ranks divide an epoch without speaking to each other, so they lose and repeat samples unless they agree on the seed,
// the subjects and the batch size. Each rank therefore posts what it has opened, and reads what the others have posted,
// without ever waiting for them. detail::compare_ranks judges two ranks' posts.
namespace patchfeed {

detail::RankPost rank_post_of(const v1::StreamSpec& spec, const Options& options, const Contents& contents);

// The posts of the ranks under one `patchfeed run`, which are lines of a file beside its socket.
class RanksFile {
 public:
  // Adds this loader's post. Elsewhere, and for a lone rank, there is no file and nothing is checked.
  RanksFile(const Options& options, detail::RankPost post);

  // Throws kUsage if another rank contradicts this loader. It is cheap enough to call for every batch.
  void check();

 private:
  Descriptor file_;
  detail::RankPost post_;
  std::string heading_;  // the first word of the lines that concern this loader
  int64_t rank_;
  int64_t end_of_own_line_ = 0;
  int64_t bytes_judged_ = 0;
  int64_t next_look_ = 0;
};

}  // namespace patchfeed
