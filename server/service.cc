#include "server/service.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <malloc.h>

#include "core/error.h"
#include "patchfeed/v1/feed.grpc.pb.h"
#include "server/hang_up.h"
#include "server/log.h"
#include "server/session.h"
#include "server/side_call_limit.h"
#include "wire/address.h"
#include "wire/messages.h"
#include "wire/secrets.h"
#include "wire/spec_yaml.h"

namespace patchfeed {
namespace {

// Responses go out as raw buffers, so that their data can point into a slot.
using RawStream = grpc::ServerReaderWriter<grpc::ByteBuffer, v1::StreamRequest>;

// gRPC names an adopted socket by this and its descriptor's number. Anything else counts as the network.
constexpr std::string_view kAdopted = "fd:";
bool is_tcp(const grpc::ServerContext& context) { return !context.peer().starts_with(kAdopted); }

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
  [[nodiscard]] bool over_tcp() const override { return is_tcp(context_); }

 private:
  grpc::ServerContext& context_;
  RawStream& stream_;
};

// Takes as long whichever byte differs.
bool same_secret(std::string_view given, std::string_view expected) {
  if (given.size() != expected.size()) return false;
  volatile unsigned char difference = 0;
  for (size_t i = 0; i < given.size(); ++i) difference = difference | (given[i] ^ expected[i]);
  return difference == 0;
}

// The synchronous API: a stream's threads block on it freely. The callback API of gRPC 1.51 polls with sleeps.
class FeedService final : public v1::Feed::Service {
 public:
  FeedService(Resources& resources, const std::string& token)
      : resources_(resources), authorization_(token.empty() ? "" : std::string(kTokenPrefix) + token) {
    using Handler = grpc::internal::BidiStreamingHandler<FeedService, v1::StreamRequest, grpc::ByteBuffer>;
    MarkMethodStreamed(0, new Handler(std::mem_fn(&FeedService::run_stream), this));
  }

  grpc::Status GetStatus(grpc::ServerContext* context, const v1::StatusRequest* request, v1::Status* status) override {
    if (grpc::Status refusal = check_token(*context); !refusal.ok()) return refusal;
    if (resources_.activity.draining()) return {grpc::StatusCode::UNAVAILABLE, "the daemon is stopping"};
    *status = status_of(resources_, request->details());
    return grpc::Status::OK;
  }

 private:
  grpc::Status check_token(const grpc::ServerContext& context) {
    if (authorization_.empty() || !is_tcp(context)) return grpc::Status::OK;
    const auto& headers = context.client_metadata();
    const auto given = headers.find(grpc::string_ref(kTokenHeader.data(), kTokenHeader.size()));
    if (given != headers.end() && same_secret({given->second.data(), given->second.size()}, authorization_)) {
      return grpc::Status::OK;
    }
    const std::string fault = given == headers.end() ? "no token" : "a wrong token";
    resources_.activity.count_error(ErrorCode::kAccess);
    log_event(Severity::kWarning, "peer_refused", fmt::format("refused {}: {}", context.peer(), fault),
              {{"peer", context.peer()}});
    return {grpc::StatusCode::UNAUTHENTICATED,
            fmt::format("the daemon was given {}; set PATCHFEED_TOKEN_FILE to a copy of its --token-file", fault)};
  }

  grpc::Status run_stream(grpc::ServerContext* context, RawStream* raw) {
    if (grpc::Status refusal = check_token(*context); !refusal.ok()) return refusal;
    const std::string peer_name = is_tcp(*context) ? context->peer() : "unix";
    grpc::Status status;
    std::optional<Activity::Stream> stream;
    try {
      GrpcPeer peer(*context, *raw);
      std::optional<HangUpOnExit> hang_up;
      if (!peer.over_tcp()) hang_up.emplace(std::stoi(context->peer().substr(kAdopted.size())));
      serve_stream(resources_, peer, stream.emplace(resources_.activity, peer_name));
      log_event(Severity::kInfo, "stream_closed", fmt::format("closed a stream, number {}", stream->id()),
                {{"stream", stream->id()}});
    } catch (const std::exception& exception) {
      const v1::Failure failure = failure_of(exception);
      log_ending(stream ? stream->id() : 0, peer_name, code_of(exception), failure.message());
      status = {static_cast<grpc::StatusCode>(failure.code()), failure.message()};
    }
    // The budget has the stream's memory back, so the kernel must too.
    malloc_trim(0);
    return status;
  }

  void log_ending(int64_t id, const std::string& peer, ErrorCode code, const std::string& cause) {
    const std::string message =
        fmt::format("{}: {}", id > 0 ? fmt::format("ended a stream, number {}", id) : "refused a stream", cause);
    if (code == ErrorCode::kUnavailable) return log_event(Severity::kInfo, "stream_closed", message, {{"stream", id}});
    resources_.activity.count_error(code);
    log_event(Severity::kWarning, "stream_failed", message,
              {{"stream", id}, {"peer", peer}, {"kind", kind_name(code)}});
  }

  Resources& resources_;
  const std::string authorization_;
};

std::shared_ptr<grpc::ServerCredentials> credentials_of(const Admission& admission) {
  if (admission.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(admission.client_ca.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = admission.client_ca;
  options.pem_key_cert_pairs = {{admission.key, admission.certificate}};
  return grpc::SslServerCredentials(options);
}

}  // namespace

struct Service::State {
  State(Resources& resources, const std::string& token) : feed(resources, token) {}
  FeedService feed;
  std::unique_ptr<grpc::Server> server;
};

Service::Service(Resources& resources, const std::string& tcp_address, const Admission& admission)
    : state_(std::make_unique<State>(resources, admission.token)) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(&state_->feed);
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(std::make_unique<SideCallLimit>());
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  builder.SetMaxReceiveMessageSize(2 * kMaxSpecBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // a client may ping as often as it likes
  int port = 0;
  if (!tcp_address.empty()) {
    // A vanished host's streams must give their memory back; a trainer paused in a debugger gets a few minutes.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 300'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // Connections with no call are outside the budget, so they must not pile up.
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
    builder.AddListeningPort(tcp_address, credentials_of(admission), &port);
  }
  state_->server = builder.BuildAndStart();
  if (!state_->server) {
    fail(ErrorCode::kUnavailable, "{}: cannot listen there; choose a free port of this host{}", tcp_address,
         admission.certificate.empty() ? "" : ", and check that --tls-key is --tls-cert's, with no passphrase");
  }
  if (port != 0) tcp_address_ = fmt::format("{}:{}", host_and_port(tcp_address)->host, port);
  state_->server->GetHealthCheckService()->SetServingStatus(v1::Feed::service_full_name(), true);
}

Service::~Service() { state_->server->Shutdown(std::chrono::system_clock::now()); }

void Service::adopt(Descriptor connection) {
  grpc::AddInsecureChannelFromFd(state_->server.get(), connection.release());
}

void Service::withdraw() { state_->server->GetHealthCheckService()->Shutdown(); }

}  // namespace patchfeed
