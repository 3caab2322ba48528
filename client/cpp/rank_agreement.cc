#include "client/rank_agreement.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <sstream>

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "wire/private_daemon.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr int64_t kLookEveryMilliseconds = 20;

// The terms are these three, with commas between.
constexpr std::array<const char*, 3> kTermNames{"seed", "subjects", "batch size"};

std::string differences(const std::string& ours, const std::string& theirs) {
  std::istringstream left(ours);
  std::istringstream right(theirs);
  std::vector<std::string> names;
  for (const char* name : kTermNames) {
    std::string own;
    std::string other;
    std::getline(left, own, ',');
    std::getline(right, other, ',');
    if (own != other) names.emplace_back(name);
  }
  return list_text(names);
}

// For each of `these`, whether `others` has a post to pair it with. Equal posts pair in order.
std::vector<bool> paired(const std::vector<std::string>& these, const std::vector<std::string>& others) {
  std::map<std::string_view, int> left;
  for (const std::string& terms : others) ++left[terms];
  std::vector<bool> result;
  result.reserve(these.size());
  for (const std::string& terms : these) result.push_back(left[terms]-- > 0);
  return result;
}

// Tells apart the jobs that one `patchfeed run` may start.
std::string launch_name() {
  Digest digest;
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
                           "SLURM_STEP_ID", "PMIX_NAMESPACE"}) {
    digest.add(environment(name));
  }
  return digest.hex();
}

struct Process {
  pid_t parent = 0;
  std::vector<std::string> terms;
};
using Rank = std::map<pid_t, Process>;

// Several processes have one rank under tensor parallelism, or if jobs run side by side. One that agrees is enough.
// A process that has ended may be of an earlier job. It counts only if it had our launcher, and we are the `first`
// process with our rank.
void compare_with(const Rank& other, int64_t number, const std::vector<std::string>& ours, size_t nth, bool first) {
  std::optional<Error> fault;
  for (const auto& [pid, process] : other) {
    if (kill(pid, 0) != 0 && !(first && process.parent == getppid())) continue;
    try {
      detail::compare_ranks(ours, nth, process.terms, number);
      return;
    } catch (const Error& error) {
      fault = error;
    }
  }
  if (fault) throw *fault;
}

}  // namespace

detail::RankPost rank_post_of(const v1::StreamSpec& spec, const Options& options, const Contents& contents) {
  // What is left tells a training loader from a validation loader, wherever anything does.
  v1::StreamSpec rest = spec;
  rest.clear_seed();
  rest.clear_batch();
  rest.clear_subjects();
  rest.clear_parts();
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream text(&bytes);
    google::protobuf::io::CodedOutputStream coded(&text);
    coded.SetSerializationDeterministic(true);
    // A string takes any size, and proto3 has no required fields.
    (void)rest.SerializeToCodedStream(&coded);
  }
  const std::string topic = Digest().add(bytes).add(options.part).add(spec.subjects().part()).add(options.world).hex();
  std::map<std::string, std::string> digests = contents.digests;
  // With `shard`, a rank's samples follow from the subjects alone.
  if (contents.schedule.world != options.world) return {topic, fmt::format(",{},", digests["subjects"])};
  return {topic, fmt::format("{},{},{}", digests["seed"], digests["subjects"], contents.schedule.batch)};
}

// Ranks may open their loaders in any order, and one may be ahead or have opened more, so a post without a pair says
// nothing by itself. Two contradict each other if each rank has opened its own at the same point.
bool detail::compare_ranks(const std::vector<std::string>& ours, size_t nth, const std::vector<std::string>& theirs,
                           int64_t their_rank) {
  const std::vector<bool> own = paired(ours, theirs);
  if (own.at(nth)) return true;
  const std::vector<bool> other = paired(theirs, ours);
  // Each rank's posts without a pair, between the same two pairs as ours.
  const auto gap = [pairs = std::count(own.begin(), own.begin() + static_cast<int64_t>(nth), true)](
                       const std::vector<bool>& has_pair) {
    std::vector<size_t> posts;
    int64_t passed = 0;
    for (size_t i = 0; i < has_pair.size(); ++i) {
      passed += has_pair[i] ? 1 : 0;
      if (!has_pair[i] && passed == pairs) posts.push_back(i);
    }
    return posts;
  };
  const std::vector<size_t> opposite = gap(other);
  if (opposite.empty()) return false;
  const size_t counterpart = opposite[std::min(nth - gap(own).front(), opposite.size() - 1)];
  fail(ErrorCode::kUsage,
       "rank {} shares this loader's epoch but differs in: {}. Samples would be lost and repeated; give every rank the "
       "same spec, since each already gets its own samples, or open a loader that is one rank's own with world=1",
       their_rank, differences(ours[nth], theirs[counterpart]));
}

RanksFile::RanksFile(const Options& options, detail::RankPost post) : post_(std::move(post)), rank_(options.rank) {
  const std::string socket = unix_socket_path(options.address);
  if (options.world == 1 || socket.empty()) return;
  Descriptor file(open((socket + kRanksFileSuffix).c_str(), O_RDWR | O_APPEND | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) return;
  heading_ = Digest().add(post_.topic).add(launch_name()).hex();
  // One write, so that ranks' lines do not mix.
  const std::string line = fmt::format("{} {} {} {} {}\n", heading_, rank_, getpid(), getppid(), post_.terms);
  if (write(file.get(), line.data(), line.size()) != std::ssize(line)) return;
  end_of_own_line_ = lseek(file.get(), 0, SEEK_CUR);
  file_ = std::move(file);
}

void RanksFile::check() {
  if (!file_ || coarse_milliseconds() < next_look_) return;
  const int64_t bytes = lseek(file_.get(), 0, SEEK_END);
  if (bytes > bytes_judged_) {
    std::string text(bytes, '\0');
    if (read_fully(file_.get(), 0, std::as_writable_bytes(std::span(text))) != bytes) return;
    std::istringstream lines(text.substr(0, text.rfind('\n') + 1));
    std::map<int64_t, Rank> ranks;
    size_t nth = 0;
    std::string heading;
    std::string terms;
    int64_t rank = 0;
    for (pid_t pid = 0, parent = 0; lines >> heading >> rank >> pid >> parent >> terms;) {
      if (heading != heading_) continue;
      Process& process = ranks[rank][pid];
      if (static_cast<int64_t>(lines.tellg()) + 1 == end_of_own_line_) nth = process.terms.size();
      process.parent = parent;
      process.terms.push_back(terms);
    }
    const Rank own = std::move(ranks[rank_]);
    ranks.erase(rank_);
    if (!own.contains(getpid())) return;
    for (const auto& [number, other] : ranks) compare_with(other, number, own.at(getpid()).terms, nth, own.size() == 1);
    bytes_judged_ = bytes;
  }
  next_look_ = coarse_milliseconds() + kLookEveryMilliseconds;
}

}  // namespace patchfeed
