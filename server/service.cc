#include "server/service.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <malloc.h>

#include <future>

#include "base/error.h"
#include "base/number.h"
#include "cache/remote_files.h"
#include "patchfeed/v1/feed.grpc.pb.h"
#include "server/hang_up.h"
#include "server/log.h"
#include "server/raw_response.h"
#include "server/session.h"
#include "server/side_call_limit.h"
#include "server/tcp_listener.h"
#include "spec/spec_yaml.h"
#include "wire/messages.h"
#include "wire/secrets.h"

namespace patchfeed {
namespace {

// gRPC names an adopted socket by this and its descriptor's number. Anything else counts as the network.
constexpr std::string_view kAdopted = "fd:";
bool is_tcp(const grpc::ServerContext& context) { return !context.peer().starts_with(kAdopted); }

// The name that Connections has. gRPC's is a URI, in which an IPv6 address's brackets and zone are escaped.
std::string connection_name(const grpc::ServerContext& context) {
  std::string name = context.peer();
  if (const size_t open = name.find("%5B"), close = name.find("%5D"); open < close && close != std::string::npos) {
    const size_t host = open + 3;
    name = fmt::format("ipv6:[{}]{}", name.substr(host, name.find('%', host) - host), name.substr(close + 3));
  }
  return name;
}

constexpr std::string_view kUnknownUser =
    "the daemon cannot tell which user this is; use its Unix socket, or give it a --token-file";

// Empty if the user at the other end is let in.
std::string refusal_of_user(const Admission& admission, const Descriptor& connection) {
  const std::optional<uid_t> user = tcp_peer_user(connection);
  if (!user) return std::string(kUnknownUser);
  if (admits_user(admission, *user)) return "";
  return fmt::format(
      "user {} may not use this daemon; run as the daemon's user, or give it a --token-file or a --socket-group of "
      "yours",
      *user);
}

class GrpcPeer final : public Peer {
 public:
  GrpcPeer(grpc::ServerContext& context, RawResponses::Stream& stream) : context_(context), stream_(stream) {}

  bool read(v1::StreamRequest& request) override { return stream_.Read(&request); }

  bool write(const v1::StreamResponse& response) override { return stream_.Write(response); }

  bool write_data(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) override {
    std::array<uint8_t, 6> prefix{kDataTag};
    const uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(bytes.size(), &prefix[1]);
    using Owner = std::shared_ptr<const void>;
    const std::array slices{grpc::Slice(prefix.data(), end - prefix.data()),
                            grpc::Slice(
                                const_cast<std::byte*>(bytes.data()), bytes.size(),
                                [](void* held) { delete static_cast<Owner*>(held); }, new Owner(std::move(owner)))};
    return RawResponses::write(stream_, grpc::ByteBuffer(slices.data(), slices.size()));
  }

  bool gone() override { return context_.IsCancelled(); }
  [[nodiscard]] bool over_tcp() const override { return is_tcp(context_); }

 private:
  grpc::ServerContext& context_;
  RawResponses::Stream& stream_;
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
  FeedService(Resources& resources, const Admission& admission, Connections& connections)
      : resources_(resources), admission_(admission), connections_(connections) {}

  grpc::Status Stream(grpc::ServerContext* context, RawResponses::Stream* stream) override {
    return run_stream(context, stream);
  }

  grpc::Status GetStatus(grpc::ServerContext* context, const v1::StatusRequest* request, v1::Status* status) override {
    if (grpc::Status refusal = check_access(*context); !refusal.ok()) return refusal;
    if (resources_.activity.draining()) return {grpc::StatusCode::UNAVAILABLE, "the daemon is stopping"};
    *status = status_of(resources_, request->details());
    return grpc::Status::OK;
  }

 private:
  grpc::Status check_access(const grpc::ServerContext& context) {
    if (!is_tcp(context)) return grpc::Status::OK;
    const std::string fault =
        admission_.tcp_by_user ? connections_.refusal_of(connection_name(context)).value_or(std::string(kUnknownUser))
                               : token_fault(context);
    if (fault.empty()) return grpc::Status::OK;
    resources_.activity.count_error(ErrorCode::kAccess);
    log_event(Severity::kWarning, "peer_refused", fmt::format("refused {}: {}", context.peer(), fault),
              {{"peer", context.peer()}});
    return {grpc::StatusCode::UNAUTHENTICATED, fault};
  }

  [[nodiscard]] std::string token_fault(const grpc::ServerContext& context) const {
    if (admission_.token.empty()) return "";
    const auto& headers = context.client_metadata();
    const auto given = headers.find(grpc::string_ref(kTokenHeader.data(), kTokenHeader.size()));
    const std::string expected = std::string(kTokenPrefix) + admission_.token;
    if (given != headers.end() && same_secret({given->second.data(), given->second.size()}, expected)) return "";
    return fmt::format("the daemon was given {}; set PATCHFEED_TOKEN_FILE to a copy of its --token-file",
                       given == headers.end() ? "no token" : "a wrong token");
  }

  grpc::Status run_stream(grpc::ServerContext* context, RawResponses::Stream* raw) {
    if (grpc::Status refusal = check_access(*context); !refusal.ok()) return refusal;
    const std::shared_ptr<const void> in_use = connections_.hold(connection_name(*context));
    const std::string peer_name = is_tcp(*context) ? context->peer() : "unix";
    grpc::Status status;
    std::optional<Activity::Stream> stream;
    try {
      GrpcPeer peer(*context, *raw);
      std::optional<HangUpOnExit> hang_up;
      if (!peer.over_tcp()) hang_up.emplace(parse_number<int>(context->peer().substr(kAdopted.size())).value());
      resources_.storage.remote_files->doubt_earlier_answers();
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
  const Admission& admission_;
  Connections& connections_;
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
  State(Resources& resources, const Admission& rules, Connections& all)
      : admission(rules), connections(all), feed(resources, rules, all) {}
  const Admission& admission;
  Connections& connections;
  FeedService feed;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tcp;
  std::unique_ptr<grpc::Server> server;
};

Service::Service(Resources& resources, const Admission& admission, Connections& connections)
    : state_(std::make_unique<State>(resources, admission, connections)) {
  // Never undone: after a write that blocked, the library's own shutdown waits 10 seconds for a poller with no work.
  grpc_init();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(&state_->feed);
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(std::make_unique<SideCallLimit>());
  interceptors.push_back(std::make_unique<RawResponses>());
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  builder.SetMaxReceiveMessageSize(2 * kMaxSpecBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // a client may ping as often as it likes
  if (admission.serves_tcp) {
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kSilentPeerMilliseconds);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
    state_->tcp = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials_of(admission));
  }
  state_->server = builder.BuildAndStart();
  if (!state_->server) fail(ErrorCode::kInternal, "gRPC did not start; see its message in the log");
  state_->server->GetHealthCheckService()->SetServingStatus(v1::Feed::service_full_name(), true);
}

Service::~Service() {
  // gRPC waits for what it is writing to a client, which may be stopped and never read it.
  const std::future<void> ended =
      std::async(std::launch::async, [this] { state_->server->Shutdown(std::chrono::system_clock::now()); });
  if (ended.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout) {
    state_->connections.hang_up_on_all();
  }
}

void Service::adopt(Descriptor connection) {
  state_->connections.add(connection, fmt::format("{}{}", kAdopted, connection.get()));
  grpc::AddInsecureChannelFromFd(state_->server.get(), connection.release());
}

void Service::adopt_tcp(const Descriptor& listener, Descriptor connection) {
  const std::string peer = tcp_peer_name(connection);
  if (peer.empty()) return;
  // A refused user may still ask for the daemon's health, and is told why the rest fails.
  state_->connections.add(connection, peer,
                          state_->admission.tcp_by_user ? refusal_of_user(state_->admission, connection) : "");
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters accepted;
  accepted.listener_fd = listener.get();
  accepted.fd = connection.release();
  state_->tcp->HandleNewConnection(&accepted);
}

void Service::withdraw() { state_->server->GetHealthCheckService()->Shutdown(); }

}  // namespace patchfeed
