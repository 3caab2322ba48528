#include "server/activity.h"

#include "base/error.h"

namespace patchfeed {
namespace {

constexpr std::array<std::pair<ErrorCode, const char*>, 6> kKinds{{{ErrorCode::kUsage, "usage"},
                                                                   {ErrorCode::kSpec, "spec"},
                                                                   {ErrorCode::kData, "data"},
                                                                   {ErrorCode::kAccess, "access"},
                                                                   {ErrorCode::kResources, "resources"},
                                                                   {ErrorCode::kInternal, "internal"}}};

void add(v1::Counters& sum, const v1::Counters& more) {
  const auto* access = v1::Counters::GetReflection();
  for (int i = 0; i < v1::Counters::descriptor()->field_count(); ++i) {
    const auto* field = v1::Counters::descriptor()->field(i);
    if (field->cpp_type() == google::protobuf::FieldDescriptor::CPPTYPE_DOUBLE) {
      access->SetDouble(&sum, field, access->GetDouble(sum, field) + access->GetDouble(more, field));
    } else {
      access->SetInt64(&sum, field, access->GetInt64(sum, field) + access->GetInt64(more, field));
    }
  }
}

}  // namespace

std::string kind_name(ErrorCode code) {
  const auto* found = std::ranges::find(kKinds, code, &decltype(kKinds)::value_type::first);
  return found == kKinds.end() ? "internal" : found->second;
}

Activity::Activity(int max_streams) : max_streams_(max_streams), began_(steady_seconds()) {
  for (const auto& [code, name] : kKinds) errors_[name] = 0;
}

void Activity::count_time(Record& record) {
  const double now = steady_seconds();
  const double passed = now - std::exchange(record.since, now);
  v1::Counters& counters = *record.status.mutable_counters();
  if (record.sending) counters.set_send_seconds(counters.send_seconds() + passed);
  if (record.status.in_flight() == 0 && !record.status.opening()) {
    counters.set_idle_seconds(counters.idle_seconds() + passed);
  }
}

void Activity::count_error(ErrorCode code) {
  const std::lock_guard lock(mutex_);
  ++errors_[kind_name(code)];
}

void Activity::report(v1::Status& status, bool details) {
  const std::lock_guard lock(mutex_);
  status.set_uptime_seconds(steady_seconds() - began_);
  status.set_streams(static_cast<int>(records_.size()));
  status.mutable_errors()->insert(errors_.begin(), errors_.end());
  *status.mutable_totals() = ended_;
  int64_t slots = 0;
  for (Record& record : records_) {
    count_time(record);
    record.status.set_age_seconds(record.since - record.began);
    add(*status.mutable_totals(), record.status.counters());
    slots += record.status.slots() * record.status.slot_bytes();
    if (details) *status.add_stream_details() = record.status;
  }
  status.mutable_memory()->set_slots(slots);
}

void Activity::require_running() const {
  if (draining_) fail(ErrorCode::kUnavailable, "the daemon is stopping");
}

void Activity::await_answers(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  answered_.wait_for(lock, patience, [&] {
    return std::ranges::all_of(records_, [](const Record& record) { return record.status.in_flight() == 0; });
  });
}

Activity::Stream::Stream(Activity& activity, const std::string& peer) : activity_(activity) {
  activity.require_running();
  const std::lock_guard lock(activity.mutex_);
  if (std::ssize(activity.records_) >= activity.max_streams_) {
    fail(ErrorCode::kResources, "the daemon has its limit of {} streams; close one, or raise --max-streams",
         activity.max_streams_);
  }
  const double now = steady_seconds();
  record_ = activity.records_.insert(activity.records_.end(), {.began = now, .since = now});
  id_ = ++activity.last_id_;
  record_->status.set_id(id_);
  record_->status.set_peer(peer);
  record_->status.set_opening(true);
}

Activity::Stream::~Stream() {
  const std::lock_guard lock(activity_.mutex_);
  count_time(*record_);
  add(activity_.ended_, record_->status.counters());
  activity_.records_.erase(record_);
  activity_.answered_.notify_all();
}

void Activity::Stream::opened(const v1::StreamStatus& description) {
  const std::lock_guard lock(activity_.mutex_);
  count_time(*record_);
  record_->status.MergeFrom(description);
  record_->status.set_opening(false);
}

void Activity::Stream::fetched(const v1::Fetch& fetch) {
  const std::lock_guard lock(activity_.mutex_);
  count_time(*record_);
  v1::StreamStatus& status = record_->status;
  status.set_in_flight(status.in_flight() + 1);
  status.set_epoch(fetch.epoch());
  status.set_step(fetch.step());
  // The client's word, so it is held to what is possible.
  if (fetch.waited_seconds() > 0) {
    const double total = status.counters().trainer_wait_seconds() + fetch.waited_seconds();
    status.mutable_counters()->set_trainer_wait_seconds(std::min(total, record_->since - record_->began));
  }
}

void Activity::Stream::sending() {
  const std::lock_guard lock(activity_.mutex_);
  count_time(*record_);
  record_->sending = true;
}

void Activity::Stream::answered(int64_t samples, int64_t bytes, const Effort& effort) {
  v1::Counters done;
  done.set_batches(bytes > 0 ? 1 : 0);
  done.set_samples(samples);
  done.set_bytes(bytes);
  done.set_disk_seconds(effort.disk_seconds);
  done.set_decode_seconds(effort.tally.decode_seconds);
  done.set_transform_seconds(effort.transform_seconds);
  done.set_copy_seconds(effort.copy_seconds);
  done.set_chunks_from_memory(effort.tally.chunks_from_memory);
  done.set_chunks_from_disk_cache(effort.tally.chunks_from_disk_cache);
  done.set_chunks_decoded(effort.tally.chunks_decoded);

  const std::lock_guard lock(activity_.mutex_);
  count_time(*record_);
  record_->sending = false;
  record_->status.set_in_flight(record_->status.in_flight() - 1);
  add(*record_->status.mutable_counters(), done);
  activity_.answered_.notify_all();
}

}  // namespace patchfeed
