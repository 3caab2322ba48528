#include "server/service.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <malloc.h>

#include "core/error.h"
#include "patchfeed/v1/feed.grpc.pb.h"
#include "server/log.h"
#include "wire/messages.h"
#include "wire/ring.h"
#include "wire/spec_yaml.h"

namespace patchfeed {
namespace {

// Responses go out as raw buffers, so that their data can point into a slot.
using RawStream = grpc::ServerReaderWriter<grpc::ByteBuffer, v1::StreamRequest>;

class GrpcPeer final : public Peer {
 public:
  GrpcPeer(grpc::ServerContext& context, RawStream& stream) : context_(context), stream_(stream) {}

  bool read(v1::StreamRequest& request) override { return stream_.Read(&request); }

  bool write(const v1::StreamResponse& response) override {
    const grpc::Slice slice(response.SerializeAsString());
    return stream_.Write(grpc::ByteBuffer(&slice, 1));
  }

  bool write_data(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) override {
    std::array<uint8_t, 6> prefix{kDataTag};
    const uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(bytes.size(), &prefix[1]);
    using Owner = std::shared_ptr<const void>;
    const std::array slices{grpc::Slice(prefix.data(), end - prefix.data()),
                            grpc::Slice(
                                const_cast<std::byte*>(bytes.data()), bytes.size(),
                                [](void* held) { delete static_cast<Owner*>(held); }, new Owner(std::move(owner)))};
    return stream_.Write(grpc::ByteBuffer(slices.data(), slices.size()));
  }

  bool gone() override { return context_.IsCancelled(); }

 private:
  grpc::ServerContext& context_;
  RawStream& stream_;
};

// The synchronous API: a stream's threads block on it freely. The callback API of gRPC 1.51 polls with sleeps.
class FeedService final : public v1::Feed::Service {
 public:
  explicit FeedService(Resources& resources) : resources_(resources) {
    using Handler = grpc::internal::BidiStreamingHandler<FeedService, v1::StreamRequest, grpc::ByteBuffer>;
    MarkMethodStreamed(0, new Handler(std::mem_fn(&FeedService::run_stream), this));
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const v1::StatusRequest* /*request*/,
                         v1::Status* status) override {
    const ResidentSet memory = resident_set();
    status->set_release(release_version());
    status->set_rss(memory.now);
    status->set_peak_rss(memory.peak);
    status->set_memory_budget(resources_.storage.budget.total());
    status->set_memory_free(resources_.storage.budget.unreserved());
    status->set_streams(resources_.streams);
    status->set_threads(resources_.workers.threads());
    return grpc::Status::OK;
  }

 private:
  grpc::Status run_stream(grpc::ServerContext* context, RawStream* stream) {
    grpc::Status status;
    ++resources_.streams;
    try {
      GrpcPeer peer(*context, *stream);
      serve_stream(resources_, peer);
      log_info("closed a stream");
    } catch (const std::exception& exception) {
      const v1::Failure failure = failure_of(exception);
      log_info("ended a stream: " + failure.message());
      status = {static_cast<grpc::StatusCode>(failure.code()), failure.message()};
    }
    // The budget has the stream's memory back, so the kernel must too.
    malloc_trim(0);
    --resources_.streams;
    return status;
  }

  Resources& resources_;
};

}  // namespace

struct Service::State {
  explicit State(Resources& resources) : feed(resources) {}
  FeedService feed;
  std::unique_ptr<grpc::Server> server;
};

Service::Service(Resources& resources, const std::string& address)
    : state_(std::make_unique<State>(resources)), address_(address) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  builder.RegisterService(&state_->feed);
  builder.SetMaxReceiveMessageSize(2 * kMaxSpecBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // a client may ping as often as it likes
  if (!address.empty() && unix_socket_path(address).empty()) {
    // A vanished host's streams must give their memory back; a trainer paused in a debugger gets a few minutes.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 300'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  int port = 0;
  if (!address.empty()) builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
  state_->server = builder.BuildAndStart();
  if (!state_->server) {
    fail(ErrorCode::kUnavailable, "{}: cannot listen there; choose a free port or a writable folder", address);
  }
  if (address.ends_with(":0")) address_ = address.substr(0, address.size() - 1) + std::to_string(port);
  state_->server->GetHealthCheckService()->SetServingStatus(v1::Feed::service_full_name(), true);
}

Service::~Service() { state_->server->Shutdown(std::chrono::system_clock::now()); }

void Service::adopt(Descriptor connection) {
  grpc::AddInsecureChannelFromFd(state_->server.get(), connection.release());
}

}  // namespace patchfeed
