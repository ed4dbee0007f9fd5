// Frames between two processes, over a ring of bytes in shared memory for each direction. A Unix
// socket beside them carries descriptors, wakes a side that sleeps, and tells when the other is
// gone.
//
// Neither side trusts the other. Each keeps its own positions in private memory, checks the other's
// before use, and copies bytes out of the ring before it looks at them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/channel_error.h"
#include "base/unique_fd.h"

namespace weft::local {

// One direction, as it lies in shared memory. Positions count all bytes since the start, and byte n
// is at bytes[n % kBytes].
struct Ring {
  static constexpr uint64_t kBytes = 256 << 10;

  alignas(128) std::atomic<uint64_t> written;
  alignas(128) std::atomic<uint64_t> read;
  // A side sets its flag before it sleeps. The other clears it, and sends a byte on the socket.
  alignas(128) std::atomic<uint32_t> reader_sleeps;
  alignas(128) std::atomic<uint32_t> writer_sleeps;
  alignas(128) char bytes[kBytes];
};

struct Rings {
  Ring from_maker;
  Ring to_maker;
};

struct FrameHeader {
  uint64_t bytes : 55;  // The size of the frame after this header.
  uint64_t has_descriptor : 1;
  uint64_t kind : 8;
};

// One end of a channel. No method blocks. One thread may send while another receives. UNAVAILABLE
// means that the other side has gone; after any error the channel is of no more use.
class RingChannel {
 public:
  struct Frame {
    uint8_t kind = 0;
    std::string_view bytes;  // Valid until the next call of Next.
    UniqueFd descriptor;
  };

  // Makes the memory and sends it down the socket. Only this side can send descriptors.
  static Fallible<std::unique_ptr<RingChannel>> Make(UniqueFd socket, uint64_t max_incoming_bytes);
  static Fallible<std::unique_ptr<RingChannel>> Join(UniqueFd socket, const UniqueFd& memory,
                                                     uint64_t max_incoming_bytes);
  ~RingChannel();

  int fd() const { return socket_.get(); }

  // `append` adds the frame's bytes to its argument. The descriptor, unless -1, is duplicated.
  void Queue(uint8_t kind, absl::FunctionRef<void(std::string&)> append, int fd = -1);
  // Sends as many queued bytes as fit. Returns true if some remain, and fd() then becomes readable
  // when there is room for more.
  Fallible<bool> Flush();
  uint64_t queued_bytes() const { return out_.size() - sent_; }

  void AllowIncoming(uint64_t bytes) { max_incoming_bytes_ = std::max(max_incoming_bytes_, bytes); }
  // Returns the next frame, if all of the frame has arrived.
  Fallible<std::optional<Frame>> Next();
  // These return the memory that each buffer takes. A frame that is still arriving counts whole.
  uint64_t incoming_bytes() const;
  uint64_t outgoing_bytes() const;
  // Whether the ring holds bytes that Next has not taken in.
  bool Arrived() const { return in_ring_.written.load(std::memory_order_relaxed) != read_; }

  // Asks the other side to make fd() readable when it next sends bytes. A new channel starts in
  // this state. Check Arrived() after this call and before sleeping.
  void Sleep();
  // Undoes Sleep(), which saves the other side a system call.
  void Wake() { in_ring_.reader_sleeps.store(0, std::memory_order_relaxed); }
  // Call this when fd() is readable. Even if the other side has gone, what it sent can be received.
  Fallible<> ReadSocket();

 private:
  struct Attachment {
    uint64_t at = 0;  // The position of its frame.
    UniqueFd descriptor;
  };

  RingChannel(UniqueFd socket, Rings& rings, bool maker, uint64_t max_incoming_bytes);

  Fallible<> WriteSome();
  Fallible<> TakeIn();
  Fallible<bool> ReceiveFromSocket();
  void WakeOther(std::atomic<uint32_t>& sleeps) const;

  const UniqueFd socket_;
  Rings& rings_;
  const bool maker_;
  uint64_t max_incoming_bytes_;

  Ring& out_ring_;
  uint64_t written_ = 0;
  uint64_t known_read_ = 0;  // The other side's position, when last looked at.
  std::string out_;
  uint64_t sent_ = 0;  // How many bytes of out_ are in the ring.
  std::deque<Attachment> attachments_;
  Fallible<> queued_;  // Holds the error of any Queue that failed.

  Ring& in_ring_;
  uint64_t read_ = 0;
  std::string in_;
  uint64_t taken_ = 0;  // How many bytes of in_ Next has returned.
  std::deque<UniqueFd> descriptors_;
};

}  // namespace weft::local
