#include "server/probe.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/byte_buffer.h>

#include "base/error.h"
#include "server/access.h"

namespace patchfeed {
namespace {

constexpr std::chrono::seconds kTimeout(5);
// grpc.health.v1.HealthCheckResponse with the status SERVING.
constexpr std::string_view kServing = "\x08\x01";

}  // namespace

void probe(const DaemonFlags& flags) {
  const Addresses addresses = addresses_of(flags);
  if (addresses.socket.empty() && !flags.tls_cert.empty()) {
    fail(ErrorCode::kUsage, "--probe: does not speak TLS; give the daemon and the probe a --listen unix:PATH as well");
  }
  const std::string& address = addresses.socket.empty() ? addresses.tcp : addresses.socket;
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto channel = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kTimeout);
  const grpc::Slice nothing;
  grpc::ByteBuffer response;
  grpc::Status status;
  grpc::CompletionQueue queue;
  grpc::GenericStub stub(channel);
  const auto call =
      stub.PrepareUnaryCall(&context, "/grpc.health.v1.Health/Check", grpc::ByteBuffer(&nothing, 1), &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  grpc::Slice answer;
  if (status.ok() && response.DumpToSingleSlice(&answer).ok() && std::ranges::equal(answer, kServing)) return;
  fail(ErrorCode::kUnavailable, "{}: no daemon is serving ({}); see its log", address,
       status.ok() ? "it is stopping" : status.error_message());
}

}  // namespace patchfeed
