#include "base/ring_channel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <tuple>

#include "base/socket_io.h"

namespace weft::local {
namespace {

// A buffer that one huge frame has stretched beyond this is given back.
constexpr size_t kKeptBufferBytes = 8 << 20;

void DropFront(std::string& buffer, uint64_t bytes) {
  buffer.erase(0, bytes);
  if (buffer.empty() && buffer.capacity() > kKeptBufferBytes) buffer.shrink_to_fit();
}

// Doubling would copy a large frame once more, into pages that are slow to touch. The frame's
// length is only claimed, so the room stays in proportion to what has come.
void MakeRoom(std::string& buffer, uint64_t frame_end) {
  if (buffer.capacity() >= std::min(frame_end, buffer.size() + Ring::kBytes)) return;
  buffer.reserve(std::min(frame_end, 16 * buffer.size()) + Ring::kBytes);
}

uint64_t TouchedBytes(const std::string& buffer) {
  return std::max(buffer.size(), std::min(buffer.capacity(), kKeptBufferBytes));
}

std::unexpected<ChannelError> BadPosition() {
  return Failure(absl::StatusCode::kDataLoss, "a ring's position is out of range");
}

Fallible<Rings*> Map(const UniqueFd& memory) {
  void* const data =
      mmap(nullptr, sizeof(Rings), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (data == MAP_FAILED) return SystemFailure(errno, "can't map the rings");
  return static_cast<Rings*>(data);
}

}  // namespace

Fallible<std::unique_ptr<RingChannel>> RingChannel::Make(UniqueFd socket,
                                                         uint64_t max_incoming_bytes) {
  // The memory is sealed, since the other side could otherwise shrink it and cause a SIGBUS here.
  const UniqueFd memory(memfd_create("weft-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory.valid() || ftruncate(memory.get(), sizeof(Rings)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemFailure(errno, "can't make memory for the rings");
  }
  const Fallible<Rings*> rings = Map(memory);
  if (!rings) return std::unexpected(rings.error());
  (*rings)->from_maker.reader_sleeps = 1;
  (*rings)->to_maker.reader_sleeps = 1;
  std::unique_ptr<RingChannel> channel(
      new RingChannel(std::move(socket), **rings, /*maker=*/true, max_incoming_bytes));
  const Fallible<size_t> sent = SendByte(channel->fd(), memory.get());
  if (!sent) return std::unexpected(sent.error());
  if (*sent == 0)
    return Failure(absl::StatusCode::kResourceExhausted, "the socket has no room for the rings");
  return channel;
}

Fallible<std::unique_ptr<RingChannel>> RingChannel::Join(UniqueFd socket, const UniqueFd& memory,
                                                         uint64_t max_incoming_bytes) {
  if (struct stat file; fstat(memory.get(), &file) != 0 || file.st_size != sizeof(Rings)) {
    return Failure(absl::StatusCode::kDataLoss, "the rings' memory has the wrong size");
  }
  const Fallible<Rings*> rings = Map(memory);
  if (!rings) return std::unexpected(rings.error());
  return std::unique_ptr<RingChannel>(
      new RingChannel(std::move(socket), **rings, /*maker=*/false, max_incoming_bytes));
}

RingChannel::RingChannel(UniqueFd socket, Rings& rings, bool maker, uint64_t max_incoming_bytes)
    : socket_(std::move(socket)),
      rings_(rings),
      maker_(maker),
      max_incoming_bytes_(max_incoming_bytes),
      out_ring_(maker ? rings.from_maker : rings.to_maker),
      in_ring_(maker ? rings.to_maker : rings.from_maker) {}

RingChannel::~RingChannel() { munmap(&rings_, sizeof rings_); }

void RingChannel::WakeOther(std::atomic<uint32_t>& sleeps) const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // A socket too full to take the byte is readable already, and one that is closed wakes nobody.
  if (sleeps.load(std::memory_order_relaxed) != 0 && sleeps.exchange(0) != 0) {
    std::ignore = SendByte(fd());
  }
}

void RingChannel::Queue(uint8_t kind, absl::FunctionRef<void(std::string&)> append, int fd) {
  if (fd >= 0) {
    UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (!copy.valid()) queued_ = SystemFailure(errno, "can't pass on a descriptor");
    attachments_.push_back({written_ + queued_bytes(), std::move(copy)});
  }
  const uint64_t start = out_.size();
  out_.append(sizeof(FrameHeader), '\0');
  append(out_);
  const FrameHeader header = {
      .bytes = out_.size() - start - sizeof(FrameHeader), .has_descriptor = fd >= 0, .kind = kind};
  std::memcpy(out_.data() + start, &header, sizeof header);
}

Fallible<> RingChannel::WriteSome() {
  uint64_t count = queued_bytes();
  if (count > Ring::kBytes - (written_ - known_read_)) {
    const uint64_t read = out_ring_.read.load(std::memory_order_acquire);
    if (written_ - read > Ring::kBytes) return BadPosition();
    known_read_ = read;
    count = std::min(count, Ring::kBytes - (written_ - read));
  }
  // A descriptor leaves before the first byte of its frame.
  while (!attachments_.empty() && attachments_.front().at < written_ + count) {
    const Fallible<size_t> sent = SendByte(fd(), attachments_.front().descriptor.get());
    if (!sent) return std::unexpected(sent.error());
    if (*sent > 0) {
      attachments_.pop_front();
    } else {
      count = attachments_.front().at - written_;
    }
  }
  if (count == 0) return {};
  const uint64_t start = written_ % Ring::kBytes;
  const uint64_t first = std::min(count, Ring::kBytes - start);
  std::memcpy(out_ring_.bytes + start, out_.data() + sent_, first);
  std::memcpy(out_ring_.bytes, out_.data() + sent_ + first, count - first);
  sent_ += count;
  written_ += count;
  out_ring_.written.store(written_, std::memory_order_release);
  WakeOther(out_ring_.reader_sleeps);
  if (sent_ > out_.size() / 2) DropFront(out_, std::exchange(sent_, 0));
  return {};
}

Fallible<bool> RingChannel::Flush() {
  if (!queued_) return std::unexpected(queued_.error());
  if (queued_bytes() == 0) return false;
  if (const Fallible<> done = WriteSome(); !done) return std::unexpected(done.error());
  if (queued_bytes() == 0) return false;
  out_ring_.writer_sleeps.store(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (const Fallible<> done = WriteSome(); !done) return std::unexpected(done.error());
  return queued_bytes() > 0;
}

Fallible<> RingChannel::TakeIn() {
  if (taken_ > 0) DropFront(in_, std::exchange(taken_, 0));
  const uint64_t count = in_ring_.written.load(std::memory_order_acquire) - read_;
  if (count == 0) return {};
  if (count > Ring::kBytes) return BadPosition();
  const uint64_t start = read_ % Ring::kBytes;
  const uint64_t first = std::min(count, Ring::kBytes - start);
  in_.append(in_ring_.bytes + start, first);
  in_.append(in_ring_.bytes, count - first);
  read_ += count;
  in_ring_.read.store(read_, std::memory_order_release);
  WakeOther(in_ring_.writer_sleeps);
  return {};
}

Fallible<std::optional<RingChannel::Frame>> RingChannel::Next() {
  FrameHeader header = {};
  for (bool looked = false;; looked = true) {
    if (in_.size() - taken_ >= sizeof header) std::memcpy(&header, &in_[taken_], sizeof header);
    if (const uint64_t bytes = header.bytes; bytes > max_incoming_bytes_) {
      return Failure(absl::StatusCode::kResourceExhausted, "a message of " + std::to_string(bytes) +
                                                               " bytes is over the limit of " +
                                                               std::to_string(max_incoming_bytes_));
    }
    if (in_.size() - taken_ >= sizeof header + header.bytes) break;
    if (looked) return std::nullopt;
    MakeRoom(in_, taken_ + sizeof header + header.bytes);
    if (const Fallible<> done = TakeIn(); !done) return std::unexpected(done.error());
  }
  Frame frame = {static_cast<uint8_t>(header.kind),
                 std::string_view(in_).substr(taken_ + sizeof header, header.bytes)};
  taken_ += sizeof header + header.bytes;
  if (!header.has_descriptor) return frame;
  while (descriptors_.empty()) {
    const Fallible<bool> any = maker_ ? false : ReceiveFromSocket();
    if (!any) return std::unexpected(any.error());
    if (!*any) return Failure(absl::StatusCode::kDataLoss, "a message came without its descriptor");
  }
  frame.descriptor = std::move(descriptors_.front());
  descriptors_.pop_front();
  return frame;
}

uint64_t RingChannel::incoming_bytes() const {
  FrameHeader next = {};
  if (in_.size() - taken_ >= sizeof next) std::memcpy(&next, &in_[taken_], sizeof next);
  return std::max<uint64_t>(TouchedBytes(in_), std::min<uint64_t>(next.bytes, max_incoming_bytes_));
}

uint64_t RingChannel::outgoing_bytes() const { return TouchedBytes(out_); }

void RingChannel::Sleep() {
  in_ring_.reader_sleeps.store(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

Fallible<bool> RingChannel::ReceiveFromSocket() {
  Fallible<Arrival> arrival = ReceiveBytes(fd(), /*wait=*/false);
  if (!arrival) return std::unexpected(arrival.error());
  if (arrival->descriptor.valid()) {
    if (maker_) return Failure(absl::StatusCode::kDataLoss, "a descriptor came where none may");
    descriptors_.push_back(std::move(arrival->descriptor));
  }
  // The other side may be waiting for room in the socket.
  if (arrival->bytes > 0 && !maker_) WakeOther(in_ring_.writer_sleeps);
  return arrival->bytes > 0;
}

Fallible<> RingChannel::ReadSocket() {
  return ReceiveFromSocket().transform([](bool) {});
}

}  // namespace weft::local
