#include "client/connection.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <cmath>
#include <stop_token>

#include "base/error.h"
#include "client/blocking_queue.h"
#include "patchfeed/v1/feed.grpc.pb.h"
#include "wire/messages.h"
#include "wire/ring.h"
#include "wire/secrets.h"

namespace patchfeed {
namespace {

grpc::ChannelArguments channel_arguments() {
  grpc::ChannelArguments arguments;
  // A fixed window keeps the receiver's memory flat; credits do the real flow control.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 2 << 20);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return arguments;
}

Error error_from(const grpc::Status& status) {
  return error_of(status.error_code(), status.ok() ? "it ended the stream" : status.error_message());
}

std::shared_ptr<grpc::ChannelCredentials> credentials_of(const Options& options) {
  if (options.tls_ca.empty() && options.tls_cert.empty()) return grpc::InsecureChannelCredentials();
  if (options.tls_ca.empty() || options.tls_cert.empty() != options.tls_key.empty()) {
    fail(ErrorCode::kUsage,
         "a client certificate needs all of tls_ca, tls_cert and tls_key; give them, or their variables");
  }
  return grpc::SslCredentials({read_pem(options.tls_ca, "tls_ca"), read_pem(options.tls_key, "tls_key"),
                               read_pem(options.tls_cert, "tls_cert")});
}

// gRPC stops its threads with the last channel and starts others with the next. glibc deals its heaps out anew each
// time, and keeps the freed pages at the end of each, even through malloc_trim. A trainer that opens one loader after
// another would come to hold receive buffers in every heap. So one channel, which never connects, is never closed.
void keep_grpc_threads() {
  [[maybe_unused]] static const auto* const idle = new std::shared_ptr(
      grpc::CreateCustomChannel("unix:/dev/null", grpc::InsecureChannelCredentials(), channel_arguments()));
}

struct Channel {
  Channel() { keep_grpc_threads(); }

  std::shared_ptr<grpc::Channel> grpc;
  std::string token;
  std::stop_source cancelled;
};

// A call's context, which carries the token and ends with the connection.
class Context {
 public:
  explicit Context(const Channel& channel)
      : on_cancel_(channel.cancelled.get_token(), [this] { context_.TryCancel(); }) {
    if (!channel.token.empty())
      context_.AddMetadata(std::string(kTokenHeader), std::string(kTokenPrefix) + channel.token);
  }
  grpc::ClientContext* get() { return &context_; }

 private:
  grpc::ClientContext context_;
  std::stop_callback<std::function<void()>> on_cancel_;
};

// Responses come raw, so that data is copied once, straight into its slot. Only gRPC's asynchronous API offers that.
class GrpcCall final : public Call {
 public:
  explicit GrpcCall(const Channel& channel)
      : stub_(channel.grpc),
        context_(channel),
        stream_(stub_.PrepareCall(context_.get(), "/patchfeed.v1.Feed/Stream", queue_.get())) {
    stream_->StartCall(queue_.begin(writing_));
    queue_.wait(writing_);
  }
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;
  ~GrpcCall() override {
    context_.get()->TryCancel();
    queue_.wait(writing_);
  }

  // A write waits for the one before it, and not for itself, which would cost the trainer a switch of threads.
  void write(const v1::StreamRequest& request) override {
    if (queue_.wait(writing_)) stream_->Write(request, queue_.begin(writing_));
  }
  void finish_writing() override {
    if (queue_.wait(writing_)) stream_->WritesDone(queue_.begin(writing_));
  }

  bool read(v1::StreamResponse& response) override {
    grpc::ByteBuffer buffer;
    if (!receive(buffer)) return false;
    grpc::ProtoBufferReader bytes(&buffer);
    return response.ParseFromZeroCopyStream(&bytes);
  }

  bool read_data(std::span<std::byte> out) override {
    while (!out.empty()) {
      grpc::ByteBuffer buffer;
      if (!receive(buffer)) return false;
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
    if (grpc::ByteBuffer more; receive(more)) {
      context_.get()->TryCancel();
      while (receive(more)) {
      }
    }
    grpc::Status status;
    stream_->Finish(&status, queue_.begin(reading_));
    queue_.wait(reading_);
    return error_from(status);
  }

 private:
  bool receive(grpc::ByteBuffer& buffer) {
    stream_->Read(&buffer, queue_.begin(reading_));
    return queue_.wait(reading_);
  }

  grpc::TemplatedGenericStub<v1::StreamRequest, grpc::ByteBuffer> stub_;
  BlockingQueue queue_;
  BlockingQueue::Tag reading_;
  BlockingQueue::Tag writing_;
  Context context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::StreamRequest, grpc::ByteBuffer>> stream_;
};

}  // namespace

struct Connection::State : Channel {};

Connection::Connection(const Endpoint& endpoint, const Options& options) : state_(std::make_unique<State>()) {
  grpc::ChannelArguments arguments = channel_arguments();
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (unix_socket_path(endpoint.address).empty()) {
    // A host that vanishes sends no reset.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // The certificate is for the name, whichever of its addresses this is.
    if (endpoint.target != endpoint.address) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, endpoint.address);
    credentials = credentials_of(options);
    state_->token = read_token(options.token_file, "token_file");
  }
  state_->grpc = grpc::CreateCustomChannel(endpoint.target, credentials, arguments);
}

Connection::Connection(Descriptor socket) : state_(std::make_unique<State>()) {
  state_->grpc = grpc::CreateCustomInsecureChannelFromFd("private", socket.release(), channel_arguments());
}

Connection::~Connection() = default;

std::unique_ptr<Call> Connection::call() const { return std::make_unique<GrpcCall>(*state_); }

v1::Status Connection::status(bool details, double timeout_seconds) const {
  Context context(*state_);
  context.get()->set_deadline(std::chrono::system_clock::now() +
                              std::chrono::milliseconds(std::lround(timeout_seconds * 1000)));
  v1::StatusRequest request;
  request.set_details(details);
  v1::Status status;
  const grpc::Status result = v1::Feed::Stub(state_->grpc).GetStatus(context.get(), request, &status);
  if (!result.ok()) throw error_from(result);
  return status;
}

void Connection::cancel() const { state_->cancelled.request_stop(); }

}  // namespace patchfeed
