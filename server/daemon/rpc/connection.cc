#include "server/daemon/rpc/connection.h"

#include <sys/un.h>

#include <algorithm>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <list>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/rpc/wire.h"

namespace weft::api {

struct Connections::Table {
  std::mutex mutex;  // Guards the rest.
  absl::flat_hash_map<uint64_t, std::weak_ptr<Connection>> by_id;
  uint64_t last_id = 0;
};

namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using grpc_event_engine::experimental::Slice;
using grpc_event_engine::experimental::SliceBuffer;
using Address = grpc_event_engine::experimental::EventEngine::ResolvedAddress;
using Callback = absl::AnyInvocable<void(absl::Status)>;
using Clock = std::chrono::steady_clock;
using Descriptor = asio::posix::stream_descriptor;

constexpr size_t kBlockBytes = 256 << 10;
constexpr size_t kSmallReadBytes = 8 << 10;
// gRPC may hold so many bytes of any connection, and no more of a stranger's.
constexpr uint64_t kAssuredBytes = 32 << 10;
// About what gRPC takes for an idle connection.
constexpr uint64_t kConnectionBytes = 64 << 10;
constexpr auto kHandshakeTime = 20s;
// While there is no room for more bytes, it looks again so often, ends the calls that may be
// gathering them so often, and at last gives up.
constexpr auto kStallPoll = 5ms;
constexpr auto kRefusalInterval = 250ms;
constexpr auto kLongestStall = 5s;

// It lasts as long as the process, since gRPC may let go of an endpoint after its server has gone.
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

// Takes `buffer`, of kBlockBytes, if it is mostly full, and else copies from it.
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

class Socket final : public Connection, public std::enable_shared_from_this<Socket> {
 public:
  Socket(Authenticator& authenticator, std::shared_ptr<Connections::Table> table,
         Connections::Arrival arrival)
      : authenticator_(authenticator),
        table_(std::move(table)),
        strangers_(std::move(arrival.strangers)),
        serve_(std::move(arrival.serve)),
        credentials_{.uid = arrival.uid},
        wire_(arrival.socket.get(), arrival.tls.get()),
        socket_(Threads(), arrival.socket.get()) {
    static_cast<void>(arrival.socket.Release());
  }

  ~Socket() override {
    const std::scoped_lock lock(table_->mutex);
    table_->by_id.erase(id_);
  }

  void Start() {
    {
      const std::scoped_lock lock(table_->mutex);
      table_->by_id[id_ = ++table_->last_id] = weak_from_this();
    }
    const std::scoped_lock lock(mutex_);
    if (!FindOwner(/*is_new=*/true)) return CloseLocked();
    timer_.expires_after(kHandshakeTime);
    timer_.async_wait([self = shared_from_this()](const boost::system::error_code& cancelled) {
      if (!cancelled) self->Close();
    });
    asio::post(Threads(), [self = shared_from_this()] { self->Handshake(); });
  }

  uint64_t id() const { return id_; }
  const Credentials& credentials() const override { return credentials_; }

  bool is_stranger() const override {
    const std::scoped_lock lock(mutex_);
    return owner_ == nullptr;
  }

  absl::StatusOr<std::shared_ptr<void>> AddCall(std::shared_ptr<const Usage> usage, uint64_t epoch,
                                                std::weak_ptr<Receiver> call) override {
    std::unique_lock lock(mutex_);
    if (closed_) return Closed();
    if (usage != owner_) {
      WEFT_RETURN_IF_ERROR(BelongTo(std::move(usage)));
      timer_.cancel();  // A read may be waiting for room.
    }
    epoch_ = epoch;
    const auto entry = calls_.insert(calls_.end(), std::move(call));
    lock.unlock();
    return std::shared_ptr<void>(this, [self = shared_from_this(), entry](void*) {
      const std::scoped_lock removing(self->mutex_);
      self->calls_.erase(entry);
    });
  }

  void Close() override {
    const std::scoped_lock lock(mutex_);
    CloseLocked();
  }

  // These two are as in gRPC's Endpoint.
  bool Read(Callback done, SliceBuffer* buffer) {
    buffer->Clear();
    return Begin(read_, std::move(done), buffer);
  }
  bool Write(Callback done, SliceBuffer* data) { return Begin(write_, std::move(done), data); }

 private:
  // A read or a write. Its step returns nothing if it has arranged to be tried again.
  struct Operation {
    std::optional<absl::Status> (Socket::*step)();
    Callback done;
    SliceBuffer* buffer = nullptr;  // Null unless it is under way.
  };

  void Handshake();

  bool Begin(Operation& operation, Callback done, SliceBuffer* buffer) {
    const std::scoped_lock lock(mutex_);
    operation.buffer = buffer;
    const std::optional<absl::Status> result = Step(operation);
    if (!result) {
      operation.done = std::move(done);
    } else if (!result->ok()) {
      asio::post(Threads(), [done = std::move(done), result]() mutable { done(*result); });
    }
    return result && result->ok();
  }

  // A handler for Asio.
  auto Resume(Operation& operation) {
    return [self = shared_from_this(), &operation](const boost::system::error_code&) {
      std::unique_lock lock(self->mutex_);
      const std::optional<absl::Status> result = self->Step(operation);
      if (!result) return;
      Callback done = std::exchange(operation.done, nullptr);
      lock.unlock();
      done(*result);
    };
  }

  // The rest need mutex_.

  std::optional<absl::Status> Step(Operation& operation) {
    std::optional<absl::Status> result;
    try {
      result = closed_ ? Closed() : (this->*operation.step)();
    } catch (const std::bad_alloc&) {
      result = Closed();
    }
    if (result) operation.buffer = nullptr;
    if (result && !result->ok()) CloseLocked();
    return result;
  }

  static Descriptor::wait_type WaitFor(Wire::Outcome outcome) {
    return outcome == Wire::Outcome::kWaitToRead ? Descriptor::wait_read : Descriptor::wait_write;
  }

  std::optional<absl::Status> Settle(Operation& operation, Wire::Outcome outcome) {
    if (outcome == Wire::Outcome::kDone) return absl::OkStatus();
    if (outcome == Wire::Outcome::kBroken) return Closed();
    socket_.async_wait(WaitFor(outcome), Resume(operation));
    return std::nullopt;
  }

  std::optional<absl::Status> StepWrite() { return Settle(write_, wire_.Send(*write_.buffer)); }

  std::optional<absl::Status> StepRead() {
    // The credentials that it showed may no longer be valid. Its next call shows them again.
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

  size_t RoomToRead() const {
    if (owner_ && held_->room() > 0) return kBlockBytes;
    if (held_->used() >= kAssuredBytes) return 0;
    if (owner_) return kSmallReadBytes;
    // A stranger who reads no answers would have them pile up.
    if (write_.buffer != nullptr) return 0;
    return std::min<uint64_t>(frames_.BytesThroughNextHeader(), kSmallReadBytes);
  }

  std::optional<absl::Status> ReadAt(Clock::time_point when) {
    timer_.expires_at(when);
    timer_.async_wait(Resume(read_));
    return std::nullopt;
  }

  std::optional<absl::Status> Stall() {
    const Clock::time_point now = Clock::now();
    if (!stalled_since_) stalled_since_ = last_refusal_ = now;
    if (now - *stalled_since_ > kLongestStall) return Closed();
    if (owner_ && now - last_refusal_ > kRefusalInterval) {
      last_refusal_ = now;
      // A call may write as it ends, so it can't be called with the lock held.
      asio::post(Threads(), [calls = std::vector(calls_.begin(), calls_.end()),
                             why = owner_->work->Refusal("the request")] {
        if (!RefuseRequests(calls, why, /*streams_too=*/false)) RefuseRequests(calls, why, true);
      });
    }
    return ReadAt(now + kStallPoll);
  }

  static bool RefuseRequests(const std::vector<std::weak_ptr<Receiver>>& calls,
                             const absl::Status& why, bool streams_too) {
    bool any = false;
    for (const std::weak_ptr<Receiver>& weak : calls) {
      if (const auto call = weak.lock()) any |= call->RefuseRequest(why, streams_too);
    }
    return any;
  }

  // Goes by its user alone. False if there is no room for it.
  bool FindOwner(bool is_new) {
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
      const std::shared_ptr<Socket> self = weak.lock();
      if (self == nullptr) return;
      const std::scoped_lock lock(self->mutex_);
      if (self->owner_ == nullptr) self->CloseLocked();
    });
    return true;
  }

  absl::Status BelongTo(std::shared_ptr<const Usage> usage) {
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

  // Whatever is waiting then runs, and fails.
  void CloseLocked() {
    closed_ = true;
    boost::system::error_code ignored;
    static_cast<void>(socket_.close(ignored));
    timer_.cancel();
    among_strangers_ = nullptr;
    descriptor_ = Charge();
  }

  Authenticator& authenticator_;  // It may be gone once this is closed.
  const std::shared_ptr<Connections::Table> table_;
  const std::shared_ptr<Strangers> strangers_;
  const std::function<void(std::unique_ptr<Connections::Endpoint>)> serve_;
  // These two are set before gRPC knows of the connection.
  uint64_t id_ = 0;
  Credentials credentials_;

  mutable std::mutex mutex_;  // Guards the rest.
  Wire wire_;
  Descriptor socket_;
  asio::steady_timer timer_{Threads()};
  bool closed_ = false;
  Operation read_{&Socket::StepRead};
  Operation write_{&Socket::StepWrite};
  FrameScanner frames_;
  std::optional<Clock::time_point> stalled_since_;
  Clock::time_point last_refusal_;

  std::shared_ptr<const Usage> owner_;  // Null for a stranger.
  uint64_t epoch_ = 0;                  // The authenticator's, when its owner was found.
  std::list<std::weak_ptr<Receiver>> calls_;
  Charge descriptor_;
  Charge memory_;
  std::shared_ptr<Meter> held_;  // The bytes that gRPC has been given, and still holds.
  std::shared_ptr<void> among_strangers_;
  Clock::time_point next_read_;  // For a stranger's next read.
};

class SocketEndpoint final : public Connections::Endpoint {
 public:
  explicit SocketEndpoint(std::shared_ptr<Socket> socket) : socket_(std::move(socket)) {
    // A call's peer is all that gRPC tells of its connection, so the address holds the id.
    sockaddr_un address{.sun_family = AF_UNIX};
    absl::StrCat("/connection/", socket_->id()).copy(address.sun_path, sizeof address.sun_path);
    address_ = Address(reinterpret_cast<const sockaddr*>(&address), sizeof address);
  }
  ~SocketEndpoint() override { socket_->Close(); }

  bool Read(Callback done, SliceBuffer* buffer, ReadArgs /*args*/) override {
    return socket_->Read(std::move(done), buffer);
  }
  bool Write(Callback done, SliceBuffer* data, WriteArgs /*args*/) override {
    return socket_->Write(std::move(done), data);
  }
  const Address& GetPeerAddress() const override { return address_; }
  const Address& GetLocalAddress() const override { return address_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const std::shared_ptr<Socket> socket_;
  Address address_;
};

void Socket::Handshake() {
  std::unique_lock lock(mutex_);
  const Wire::Outcome outcome = closed_ ? Wire::Outcome::kBroken : wire_.Handshake();
  if (outcome == Wire::Outcome::kBroken) return CloseLocked();
  if (outcome != Wire::Outcome::kDone) {
    return socket_.async_wait(
        WaitFor(outcome),
        [self = shared_from_this()](const boost::system::error_code&) { self->Handshake(); });
  }
  timer_.cancel();
  credentials_.certificate = wire_.CommonName();
  lock.unlock();
  serve_(std::make_unique<SocketEndpoint>(shared_from_this()));
}

}  // namespace

Connections::Connections(Authenticator& authenticator)
    : authenticator_(authenticator), table_(std::make_shared<Table>()) {
  // This takes Asio's own descriptors now, while there are some.
  const asio::steady_timer first(Threads());
}

Connections::~Connections() {
  std::unique_lock lock(table_->mutex);
  const auto all = table_->by_id;
  lock.unlock();
  for (const auto& [id, weak] : all) {
    if (const std::shared_ptr<Connection> connection = weak.lock()) connection->Close();
  }
}

void Connections::Add(Arrival arrival) {
  try {
    std::make_shared<Socket>(authenticator_, table_, std::move(arrival))->Start();
  } catch (const std::exception&) {
    return;  // There is no memory for it, here or in the kernel. Its client tries again.
  }
}

std::shared_ptr<Connection> Connections::Find(std::string_view peer) const {
  uint64_t id = 0;
  if (!absl::SimpleAtoi(peer.substr(peer.rfind('/') + 1), &id)) return nullptr;
  const std::scoped_lock lock(table_->mutex);
  const auto found = table_->by_id.find(id);
  return found == table_->by_id.end() ? nullptr : found->second.lock();
}

}  // namespace weft::api
