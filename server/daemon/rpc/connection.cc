#include "server/daemon/rpc/connection.h"

#include <sys/un.h>

#include <algorithm>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/rpc/reactor.h"

namespace weft::api {

struct Connections::Table {
  absl::Mutex mutex;
  absl::flat_hash_map<uint64_t, std::weak_ptr<Connection>> by_id ABSL_GUARDED_BY(mutex);
  uint64_t last_id ABSL_GUARDED_BY(mutex) = 0;
};

namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using grpc_event_engine::experimental::Slice;
using grpc_event_engine::experimental::SliceBuffer;
using Address = grpc_event_engine::experimental::EventEngine::ResolvedAddress;
using Callback = Connection::Callback;
using Descriptor = asio::posix::stream_descriptor;

constexpr size_t kBlockBytes = 256 << 10;
constexpr size_t kSmallReadBytes = 8 << 10;
// gRPC may always hold this many bytes of a connection, and never more of a stranger's.
constexpr uint64_t kAssuredBytes = 32 << 10;
// About what gRPC takes for an idle connection.
constexpr uint64_t kConnectionBytes = 64 << 10;
constexpr auto kHandshakeTime = 20s;
// While a connection has no room for more bytes, it checks again every kStallPoll, ends the calls
// that are waiting for requests every kRefusalInterval, and closes after kLongestStall.
constexpr auto kStallPoll = 5ms;
constexpr auto kRefusalInterval = 250ms;
constexpr auto kLongestStall = 5s;

// The pool is never destroyed, since gRPC may release an endpoint after its server has gone.
asio::thread_pool& Threads() {
  static absl::NoDestructor<asio::thread_pool> threads(
      std::clamp(std::thread::hardware_concurrency(), 2U, 8U));
  return *threads;
}

// Bytes that count on a meter for as long as gRPC holds any part of them.
struct Block {
  std::unique_ptr<char[]> bytes;
  Charge charge;
};

// Takes over `buffer`, of kBlockBytes, if it is over half full, and otherwise copies the bytes.
Slice ToSlice(std::unique_ptr<char[]>& buffer, size_t size, Meter& meter) {
  const bool whole = size > kBlockBytes / 2;
  auto block = std::make_unique<Block>(
      whole ? std::move(buffer) : std::make_unique_for_overwrite<char[]>(size),
      meter.Take(sizeof(Block) + (whole ? kBlockBytes : size)));
  char* const bytes = block->bytes.get();
  if (!whole) std::copy_n(buffer.get(), size, bytes);
  const auto destroy = [](void* held) { delete static_cast<Block*>(held); };
  return Slice(grpc_slice_new_with_user_data(bytes, size, destroy, block.release()));
}

absl::Status Closed() { return absl::UnavailableError("the connection is closed"); }

Descriptor::wait_type WaitFor(Wire::Outcome outcome) {
  return outcome == Wire::Outcome::kWaitToRead ? Descriptor::wait_read : Descriptor::wait_write;
}

bool RefuseRequests(const std::vector<std::weak_ptr<Reactor>>& calls, const absl::Status& why,
                    bool streams_too) {
  bool any = false;
  for (const std::weak_ptr<Reactor>& weak : calls) {
    if (const auto call = weak.lock()) any |= call->RefuseRequest(why, streams_too);
  }
  return any;
}

class GrpcEndpoint final : public Connections::Endpoint {
 public:
  explicit GrpcEndpoint(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)) {
    // The address holds the id, since the peer is all that gRPC tells a call of its connection.
    sockaddr_un address{.sun_family = AF_UNIX};
    absl::StrCat("/connection/", connection_->id()).copy(address.sun_path, sizeof address.sun_path);
    address_ = Address(reinterpret_cast<const sockaddr*>(&address), sizeof address);
  }
  ~GrpcEndpoint() override { connection_->Close(); }

  bool Read(Callback done, SliceBuffer* buffer, ReadArgs /*args*/) override {
    return connection_->Read(std::move(done), buffer);
  }
  bool Write(Callback done, SliceBuffer* data, WriteArgs /*args*/) override {
    return connection_->Write(std::move(done), data);
  }
  const Address& GetPeerAddress() const override { return address_; }
  const Address& GetLocalAddress() const override { return address_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const std::shared_ptr<Connection> connection_;
  Address address_;
};

}  // namespace

struct Connection::Io {
  explicit Io(int fd) : socket(Threads(), fd), timer(Threads()) {}

  Descriptor socket;
  asio::steady_timer timer;
};

Connection::Connection(Authenticator& authenticator, std::shared_ptr<Connections::Table> table,
                       Connections::Arrival arrival)
    : authenticator_(authenticator),
      table_(std::move(table)),
      strangers_(std::move(arrival.strangers)),
      serve_(std::move(arrival.serve)),
      credentials_{.uid = arrival.uid},
      wire_(arrival.socket.get(), arrival.tls.get()),
      io_(std::make_unique<Io>(arrival.socket.get())) {
  static_cast<void>(arrival.socket.Release());
}

Connection::~Connection() {
  const absl::MutexLock lock(table_->mutex);
  table_->by_id.erase(id_);
}

void Connection::Start() {
  {
    const absl::MutexLock lock(table_->mutex);
    table_->by_id[id_ = ++table_->last_id] = weak_from_this();
  }
  const absl::MutexLock lock(mutex_);
  if (!FindOwner(/*is_new=*/true)) return CloseLocked();
  io_->timer.expires_after(kHandshakeTime);
  io_->timer.async_wait([self = shared_from_this()](const boost::system::error_code& cancelled) {
    if (!cancelled) self->Close();
  });
  asio::post(Threads(), [self = shared_from_this()] { self->Handshake(); });
}

bool Connection::is_stranger() const {
  const absl::MutexLock lock(mutex_);
  return owner_ == nullptr;
}

absl::StatusOr<std::shared_ptr<void>> Connection::AddCall(std::shared_ptr<const Usage> usage,
                                                          uint64_t epoch,
                                                          std::weak_ptr<Reactor> call) {
  absl::ReleasableMutexLock lock(mutex_);
  if (closed_) return Closed();
  if (usage != owner_) {
    WEFT_RETURN_IF_ERROR(BelongTo(std::move(usage)));
    io_->timer.cancel();  // A read may be waiting for room.
  }
  epoch_ = epoch;
  const auto entry = calls_.insert(calls_.end(), std::move(call));
  lock.Release();
  return std::shared_ptr<void>(this, [self = shared_from_this(), entry](void*) {
    const absl::MutexLock removing(self->mutex_);
    self->calls_.erase(entry);
  });
}

void Connection::Close() {
  const absl::MutexLock lock(mutex_);
  CloseLocked();
}

bool Connection::Read(Callback done, SliceBuffer* buffer) {
  buffer->Clear();
  const absl::MutexLock lock(mutex_);
  return Begin(read_, done, buffer);
}

bool Connection::Write(Callback done, SliceBuffer* data) {
  const absl::MutexLock lock(mutex_);
  return Begin(write_, done, data);
}

bool Connection::Begin(Operation& operation, Callback& done, SliceBuffer* buffer) {
  operation.buffer = buffer;
  const Result result = Step(operation);
  if (!result) {
    operation.done = std::move(done);
  } else if (!result->ok()) {
    asio::post(Threads(), [done = std::move(done), result]() mutable { done(*result); });
  }
  return result && result->ok();
}

// Returns an Asio handler that tries the operation again.
auto Connection::Resume(Operation& operation) {
  return [self = shared_from_this(), &operation](const boost::system::error_code&) {
    absl::ReleasableMutexLock lock(self->mutex_);
    const Result result = self->Step(operation);
    if (!result) return;
    Callback done = std::exchange(operation.done, nullptr);
    lock.Release();
    done(*result);
  };
}

Connection::Result Connection::Step(Operation& operation) {
  Result result;
  try {
    result = closed_ ? Closed() : (this->*operation.step)();
  } catch (const std::bad_alloc&) {
    result = Closed();
  }
  if (result) operation.buffer = nullptr;
  if (result && !result->ok()) CloseLocked();
  return result;
}

Connection::Result Connection::Settle(Operation& operation, Wire::Outcome outcome) {
  if (outcome == Wire::Outcome::kDone) return absl::OkStatus();
  if (outcome == Wire::Outcome::kBroken) return Closed();
  io_->socket.async_wait(WaitFor(outcome), Resume(operation));
  return std::nullopt;
}

Connection::Result Connection::StepWrite() { return Settle(write_, wire_.Send(*write_.buffer)); }

Connection::Result Connection::StepRead() {
  // The owner may have lost access. The connection's next call presents its credentials again.
  if (owner_ && calls_.empty() && epoch_ != authenticator_.epoch() &&
      !FindOwner(/*is_new=*/false)) {
    return Closed();
  }
  if (!owner_ && Clock::now() < next_read_) return ReadAt(next_read_);
  const size_t room = RoomToRead();
  if (room == 0) return Stall();
  stalled_since_.reset();

  thread_local std::unique_ptr<char[]> buffer;
  if (buffer == nullptr) buffer = std::make_unique_for_overwrite<char[]>(kBlockBytes);
  std::span<char> bytes(buffer.get(), room);
  const Wire::Outcome outcome = wire_.Receive(bytes);
  if (outcome == Wire::Outcome::kDone) {
    if (frames_.Scan(bytes) && !owner_) next_read_ = strangers_->ThrottleCall();
    read_.buffer->AppendIndexed(ToSlice(buffer, bytes.size(), *held_));
  }
  return Settle(read_, outcome);
}

size_t Connection::RoomToRead() const {
  if (owner_ && held_->room() > 0) return kBlockBytes;
  if (held_->used() >= kAssuredBytes) return 0;
  if (owner_) return kSmallReadBytes;
  // Stop reading from a stranger who doesn't read its responses, or they would pile up.
  if (write_.buffer != nullptr) return 0;
  return std::min<uint64_t>(frames_.BytesThroughNextHeader(), kSmallReadBytes);
}

Connection::Result Connection::ReadAt(Clock::time_point when) {
  io_->timer.expires_at(when);
  io_->timer.async_wait(Resume(read_));
  return std::nullopt;
}

Connection::Result Connection::Stall() {
  const Clock::time_point now = Clock::now();
  if (!stalled_since_) stalled_since_ = last_refusal_ = now;
  if (now - *stalled_since_ > kLongestStall) return Closed();
  if (owner_ && now - last_refusal_ > kRefusalInterval) {
    last_refusal_ = now;
    // A call may write as it ends, so it must be ended without the lock held.
    asio::post(Threads(), [calls = std::vector(calls_.begin(), calls_.end()),
                           why = owner_->work->Refusal("the request")] {
      if (!RefuseRequests(calls, why, /*streams_too=*/false)) RefuseRequests(calls, why, true);
    });
  }
  return ReadAt(now + kStallPoll);
}

// Sets the owner from the Unix user alone. Returns false if there is no room for the connection.
bool Connection::FindOwner(bool is_new) {
  epoch_ = authenticator_.epoch();
  if (auto usage = credentials_.uid ? authenticator_.UsageOfUser(*credentials_.uid) : nullptr) {
    return usage == owner_ || BelongTo(std::move(usage)).ok();
  }
  if (is_new && !strangers_->MakeRoom()) return false;
  owner_ = nullptr;
  descriptor_ = Charge();
  memory_ = Charge();
  held_ = std::make_shared<Meter>(Meter::Options());
  among_strangers_ = strangers_->Add([weak = weak_from_this()] {
    const std::shared_ptr<Connection> self = weak.lock();
    if (self == nullptr) return;
    const absl::MutexLock lock(self->mutex_);
    if (self->owner_ == nullptr) self->CloseLocked();
  });
  return true;
}

absl::Status Connection::BelongTo(std::shared_ptr<const Usage> usage) {
  constexpr std::string_view kWhat = "another connection";
  WEFT_ASSIGN_OR_RETURN(Charge descriptor, usage->connections->TryTake(1, kWhat));
  if (usage->connections->used() > Usage::kAssuredConnections &&
      usage->work->room() < kConnectionBytes) {
    return usage->work->Refusal(kWhat);
  }
  descriptor_ = std::move(descriptor);
  memory_ = usage->work->Take(kConnectionBytes);
  held_ = std::make_shared<Meter>(Meter::Options{.parent = usage->work});
  owner_ = std::move(usage);
  among_strangers_ = nullptr;
  return absl::OkStatus();
}

// Closing makes any pending operation run, and fail.
void Connection::CloseLocked() {
  closed_ = true;
  boost::system::error_code ignored;
  static_cast<void>(io_->socket.close(ignored));
  io_->timer.cancel();
  among_strangers_ = nullptr;
  descriptor_ = Charge();
}

void Connection::Handshake() {
  absl::ReleasableMutexLock lock(mutex_);
  const Wire::Outcome outcome = closed_ ? Wire::Outcome::kBroken : wire_.Handshake();
  if (outcome == Wire::Outcome::kBroken) return CloseLocked();
  if (outcome != Wire::Outcome::kDone) {
    return io_->socket.async_wait(
        WaitFor(outcome),
        [self = shared_from_this()](const boost::system::error_code&) { self->Handshake(); });
  }
  io_->timer.cancel();
  credentials_.certificate = wire_.CommonName();
  lock.Release();
  serve_(std::make_unique<GrpcEndpoint>(shared_from_this()));
}

Connections::Connections(Authenticator& authenticator)
    : authenticator_(authenticator), table_(std::make_shared<Table>()) {
  // The first timer makes Asio open its own descriptors now, before they can run out.
  const asio::steady_timer first(Threads());
}

Connections::~Connections() {
  absl::ReleasableMutexLock lock(table_->mutex);
  const auto all = table_->by_id;
  lock.Release();
  for (const auto& [id, weak] : all) {
    if (const std::shared_ptr<Connection> connection = weak.lock()) connection->Close();
  }
}

void Connections::Add(Arrival arrival) {
  try {
    std::make_shared<Connection>(authenticator_, table_, std::move(arrival))->Start();
  } catch (const std::exception&) {
    return;  // The daemon or the kernel is out of memory. The client will try again.
  }
}

std::shared_ptr<Connection> Connections::Find(std::string_view peer) const {
  uint64_t id = 0;
  if (!absl::SimpleAtoi(peer.substr(peer.rfind('/') + 1), &id)) return nullptr;
  const absl::MutexLock lock(table_->mutex);
  const auto found = table_->by_id.find(id);
  return found == table_->by_id.end() ? nullptr : found->second.lock();
}

}  // namespace weft::api
