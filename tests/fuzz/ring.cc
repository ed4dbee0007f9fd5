// The input is a script for a client that does what it likes to the rings, between the daemon's
// reads and writes.

#include <sys/mman.h>
#include <sys/socket.h>

#include "absl/log/absl_check.h"
#include "base/ring_channel.h"
#include "base/socket_io.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {
namespace {

using local::Ring;

constexpr uint64_t kMostFrameBytes = 2 * Ring::kBytes;

class Script {
 public:
  explicit Script(std::string_view input) : rest_(input) {}

  bool ended() const { return rest_.empty(); }
  template <typename T>
  T Take() {
    T value{};
    rest_.remove_prefix(rest_.copy(reinterpret_cast<char*>(&value), sizeof value));
    return value;
  }
  // Up to a little more than a ring.
  uint64_t TakeLength() { return Take<uint16_t>() * uint64_t{5}; }

 private:
  std::string_view rest_;
};

void Write(Ring& ring, local::FrameHeader header) {
  for (const char byte : std::bit_cast<std::array<char, sizeof header>>(header)) {
    ring.bytes[ring.written++ % Ring::kBytes] = byte;
  }
}

// Whether the channel is still of use.
bool Act(Script& script, local::Rings& rings, int socket, local::RingChannel& channel) {
  switch (script.Take<uint8_t>() % 10) {
    case 0:
      Write(rings.to_maker, script.Take<local::FrameHeader>());
      return true;
    case 1:
      Write(rings.to_maker, {.bytes = script.TakeLength(), .kind = script.Take<uint8_t>()});
      return true;
    case 2:
      rings.to_maker.written += script.TakeLength();
      return true;
    case 3:
      rings.from_maker.read += script.TakeLength();
      return true;
    case 4: {
      Ring& ring = script.Take<uint8_t>() % 2 ? rings.to_maker : rings.from_maker;
      (script.Take<uint8_t>() % 2 ? ring.read : ring.written) = script.Take<uint64_t>();
      ring.reader_sleeps = ring.writer_sleeps = script.Take<uint8_t>();
      return true;
    }
    case 5:
      std::ignore = local::SendByte(socket, script.Take<uint8_t>() % 2 ? socket : -1);
      return channel.ReadSocket().has_value();
    case 6:
      channel.Queue(0, [&](std::string& bytes) { bytes.append(script.TakeLength(), 'x'); });
      [[fallthrough]];
    case 7:
      return channel.Flush().has_value();
    default:
      const auto frame = channel.Next();
      if (!frame.has_value() || !*frame) return frame.has_value();
      ABSL_CHECK_LE(std::string((*frame)->bytes).size(), kMostFrameBytes);
      return true;
  }
}

}  // namespace

void Try(std::string_view input) {
  int ends[2];
  ABSL_CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  const UniqueFd socket(ends[1]);
  const auto channel = local::RingChannel::Make(UniqueFd(ends[0]), kMostFrameBytes).value();
  const UniqueFd memory = local::ReceiveBytes(socket.get(), /*wait=*/true).value().descriptor;
  void* rings =
      mmap(nullptr, sizeof(local::Rings), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  ABSL_CHECK_NE(rings, MAP_FAILED);
  Script script(input);
  while (!script.ended() &&
         Act(script, *static_cast<local::Rings*>(rings), socket.get(), *channel)) {
  }
  munmap(rings, sizeof(local::Rings));
}

}  // namespace weft::fuzz
