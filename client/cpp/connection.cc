#include "client/connection.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>

#include "core/error.h"
#include "patchfeed/v1/feed.grpc.pb.h"
#include "wire/messages.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

using Clock = std::chrono::system_clock;
constexpr std::chrono::seconds kConnectTimeout(5);
constexpr std::chrono::seconds kStatusTimeout(30);

grpc::ChannelArguments channel_arguments() {
  grpc::ChannelArguments arguments;
  // A fixed window keeps the receiver's memory flat; credits do the real flow control.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 2 << 20);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 250);
  return arguments;
}

Error error_from(const grpc::Status& status, const std::string& address) {
  Error error = error_of(status.error_code(), status.error_message());
  if (error.code() != ErrorCode::kUnavailable) return error;
  return {ErrorCode::kUnavailable,
          fmt::format("lost the {} ({}); start it again, open a new loader and load this one's state_dict()",
                      address.empty() ? "private daemon" : "daemon at " + address,
                      status.ok() ? "it ended the stream" : status.error_message())};
}

class GrpcCall final : public Call {
 public:
  GrpcCall(std::shared_ptr<grpc::Channel> channel, std::string address)
      : channel_(std::move(channel)), address_(std::move(address)) {
    // As the generated stub does, but with raw responses, so that data is copied once, straight into its slot.
    const grpc::internal::RpcMethod method("/patchfeed.v1.Feed/Stream", grpc::internal::RpcMethod::BIDI_STREAMING);
    stream_.reset(grpc::internal::ClientReaderWriterFactory<v1::StreamRequest, grpc::ByteBuffer>::Create(
        channel_.get(), method, &context_));
  }

  void write(const v1::StreamRequest& request) override { stream_->Write(request); }
  void finish_writing() override { stream_->WritesDone(); }
  void cancel() override { context_.TryCancel(); }

  bool read(v1::StreamResponse& response) override {
    grpc::ByteBuffer buffer;
    if (!stream_->Read(&buffer)) return false;
    grpc::ProtoBufferReader bytes(&buffer);
    return response.ParseFromZeroCopyStream(&bytes);
  }

  bool read_data(std::span<std::byte> out) override {
    while (!out.empty()) {
      grpc::ByteBuffer buffer;
      if (!stream_->Read(&buffer)) return false;
      grpc::ProtoBufferReader bytes(&buffer);
      google::protobuf::io::CodedInputStream input(&bytes);
      int size = 0;
      if (input.ReadTag() != kDataTag || !input.ReadVarintSizeAsInt(&size) || size > std::ssize(out) ||
          !input.ReadRaw(out.data(), size)) {
        return false;
      }
      out = out.subspan(size);
    }
    return true;
  }

  Error ending() override {
    // After a malformed response the call is still alive.
    if (grpc::ByteBuffer more; stream_->Read(&more)) {
      cancel();
      while (stream_->Read(&more)) {
      }
    }
    return error_from(stream_->Finish(), address_);
  }

 private:
  std::shared_ptr<grpc::Channel> channel_;
  std::string address_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::StreamRequest, grpc::ByteBuffer>> stream_;
};

}  // namespace

struct Connection::State {
  std::shared_ptr<grpc::Channel> channel;
};

Connection::Connection(const std::string& address, FunctionRef<void()> on_wait)
    : address_(address), state_(std::make_unique<State>()) {
  if (address.find(':') == std::string::npos)
    fail(ErrorCode::kUsage, "address '{}': write unix:PATH or HOST:PORT", address);
  grpc::ChannelArguments arguments = channel_arguments();
  if (unix_socket_path(address).empty()) {
    // A host that vanishes sends no reset.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  state_->channel = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  const auto deadline = Clock::now() + kConnectTimeout;
  while (!state_->channel->WaitForConnected(Clock::now() + std::chrono::milliseconds(50))) {
    on_wait();
    if (Clock::now() < deadline) continue;
    fail(ErrorCode::kUnavailable, "{}: no daemon answers; start patchfeedd there, or give no address for a private one",
         address);
  }
}

Connection::Connection(Descriptor socket)
    : state_(std::make_unique<State>(
          State{grpc::CreateCustomInsecureChannelFromFd("private", socket.release(), channel_arguments())})) {}

Connection::~Connection() = default;

std::unique_ptr<Call> Connection::call() const { return std::make_unique<GrpcCall>(state_->channel, address_); }

v1::Status Connection::status() const {
  grpc::ClientContext context;
  context.set_deadline(Clock::now() + kStatusTimeout);
  v1::Status status;
  const grpc::Status result = v1::Feed::Stub(state_->channel).GetStatus(&context, {}, &status);
  if (!result.ok()) throw error_from(result, address_);
  return status;
}

}  // namespace patchfeed
