#include "base/crew.h"

namespace patchfeed {
namespace {

thread_local Crew* current = nullptr;

}  // namespace

bool Claims::take() {
  if (claimed_ < piece_) claimed_ = next_++;
  return claimed_ == piece_++;
}

Crew::Crew() { current = this; }

Crew::~Crew() { current = nullptr; }

int64_t useful_pieces(int64_t values) {
  // Waking a worker costs about as much as copying a tenth of this.
  constexpr int64_t kLeastValues = int64_t{1} << 17;
  if (current == nullptr || values < 2 * kLeastValues || current->idle_helpers() == 0) return 1;
  return values / kLeastValues;
}

void split_work(int64_t threads, bool with_scratch, CrewWork work) {
  if (threads > 1 && current != nullptr) return current->run(threads - 1, with_scratch, work);
  std::atomic<int64_t> next = 0;
  Claims claims(next);
  work(claims, {});
}

}  // namespace patchfeed
