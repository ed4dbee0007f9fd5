#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <random>
#include <thread>

#include "base/ring_channel.h"
#include "base/socket_io.h"
#include "base/spinner.h"

namespace weft::local {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr uint64_t kLimit = 1 << 20;

class Channel : public ::testing::Test {
 protected:
  Channel() {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    maker = *RingChannel::Make(UniqueFd(ends[0]), kLimit);
    memory = std::move(ReceiveBytes(ends[1], /*wait=*/true)->descriptor);
    joiner = *RingChannel::Join(UniqueFd(ends[1]), memory, kLimit);
    rings = static_cast<Rings*>(
        mmap(nullptr, sizeof(Rings), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0));
  }
  ~Channel() override { munmap(rings, sizeof(Rings)); }

  static void Send(RingChannel& channel, std::string_view text, int fd = -1) {
    channel.Queue(7, [&](std::string& bytes) { bytes += text; }, fd);
    std::ignore = channel.Flush();
  }
  static bool IsRung(const RingChannel& channel, int patience_ms = 0) {
    pollfd ready = {channel.fd(), POLLIN};
    return poll(&ready, 1, patience_ms) == 1;
  }

  std::unique_ptr<RingChannel> maker;
  std::unique_ptr<RingChannel> joiner;
  UniqueFd memory;
  Rings* rings = nullptr;
};

TEST_F(Channel, FramesAndDescriptorsArriveWholeWhileBothSidesSleep) {
  constexpr int kFrames = 3000;
  const auto text = [](int number) {
    std::minstd_rand dice(number + 1);
    dice.discard(2);
    std::string bytes(dice() % (number % 100 == 0 ? kLimit : 200), '\0');
    for (char& byte : bytes) byte = static_cast<char>(dice());
    return bytes;
  };
  const std::jthread sender([&] {
    for (int number = 0; number < kFrames; ++number) {
      Send(*maker, text(number), number % 5 == 0 ? memory.get() : -1);
    }
    while (maker->Flush().value_or(false) && IsRung(*maker, 60'000))
      std::ignore = maker->ReadSocket();
  });
  for (int number = 0; number < kFrames;) {
    joiner->Sleep();
    if (const std::optional<RingChannel::Frame> frame = joiner->Next().value()) {
      ASSERT_EQ(frame->kind, 7);
      ASSERT_TRUE(frame->bytes == text(number)) << number;
      ASSERT_EQ(frame->descriptor.valid(), number++ % 5 == 0);
    } else {
      ASSERT_TRUE(IsRung(*joiner, 60'000)) << "a wake-up was lost";
      ASSERT_TRUE(joiner->ReadSocket());
    }
  }
}

TEST_F(Channel, OnlyASideThatSleepsIsRung) {
  maker->Wake();
  Send(*joiner, "one");
  EXPECT_FALSE(IsRung(*maker));
  maker->Sleep();
  Send(*joiner, "two");
  EXPECT_TRUE(IsRung(*maker));
}

TEST_F(Channel, AFrameIsCopiedOutBeforeItIsSeen) {
  Send(*joiner, "honest");
  const std::string_view bytes = maker->Next().value()->bytes;
  std::ranges::fill(rings->to_maker.bytes, 'x');
  EXPECT_EQ(bytes, "honest");
}

TEST_F(Channel, PositionsOutOfRangeBreakIt) {
  rings->to_maker.written = Ring::kBytes + 1;
  EXPECT_TRUE(absl::IsDataLoss(StatusOf(maker->Next())));
  rings->from_maker.read = uint64_t{1} << 40;
  maker->Queue(0, [](std::string& bytes) { bytes.append(2 * Ring::kBytes, 'x'); });
  EXPECT_TRUE(absl::IsDataLoss(StatusOf(maker->Flush())));
}

TEST_F(Channel, AFrameOverTheLimitIsRefusedAtItsHeader) {
  Send(*joiner, std::string(kLimit + 1, 'x'));
  EXPECT_TRUE(absl::IsResourceExhausted(StatusOf(maker->Next())));
}

TEST_F(Channel, TheMakerTakesNoDescriptorsAndItsMemoryCannotShrink) {
  Send(*joiner, "", memory.get());
  EXPECT_TRUE(absl::IsDataLoss(StatusOf(maker->ReadSocket())));
  EXPECT_TRUE(absl::IsDataLoss(StatusOf(maker->Next())));
  EXPECT_NE(ftruncate(memory.get(), 0), 0);
}

TEST_F(Channel, LastWordsOutliveTheirSender) {
  maker->Wake();
  Send(*joiner, "bye");
  joiner = nullptr;
  EXPECT_TRUE(absl::IsUnavailable(StatusOf(maker->ReadSocket())));
  EXPECT_EQ(maker->Next().value()->bytes, "bye");
}

const Spinner::Clock::time_point kStart = Spinner::Clock::time_point() + std::chrono::hours(1);

TEST(Spinner, SpinsOnlyBrieflyAfterWork) {
  Spinner spinner(milliseconds(1));
  EXPECT_EQ(spinner.Nap(kStart), std::nullopt);
  spinner.NoteWork(kStart);
  EXPECT_TRUE(spinner.Spins(kStart + microseconds(900)));
  EXPECT_EQ(spinner.Nap(kStart + microseconds(1100)), std::nullopt);
}

TEST(Spinner, IsAwakeWhenSteadyWorkIsDueAndSleepsOnceThatFailsToCome) {
  Spinner spinner(milliseconds(1));
  for (int beat = -10; beat <= 0; ++beat) spinner.NoteWork(kStart + beat * milliseconds(5));
  EXPECT_EQ(spinner.Nap(kStart + milliseconds(2)), microseconds(100));
  EXPECT_EQ(spinner.Nap(kStart + microseconds(4470)), microseconds(30));
  EXPECT_TRUE(spinner.Spins(kStart + milliseconds(5)));
  EXPECT_EQ(spinner.Nap(kStart + milliseconds(6)), microseconds(100));
  EXPECT_EQ(spinner.Nap(kStart + milliseconds(50)), std::nullopt);
}

TEST(Spinner, NapsBetweenFrequentWorkAtUnevenTimesButNotBetweenRareWork) {
  Spinner spinner(milliseconds(1));
  for (const int at : {-40, -33, -12, 0}) spinner.NoteWork(kStart + milliseconds(at));
  EXPECT_EQ(spinner.Nap(kStart + milliseconds(12)), microseconds(100));
  EXPECT_EQ(spinner.Nap(kStart + milliseconds(50)), std::nullopt);
  spinner.NoteWork(kStart + milliseconds(200));
  EXPECT_EQ(spinner.Nap(kStart + milliseconds(202)), std::nullopt);
}

TEST(Spinner, WithNoLingerItNeverSpins) {
  Spinner spinner(milliseconds(0));
  for (int beat = -10; beat <= 0; ++beat) spinner.NoteWork(kStart + beat * milliseconds(5));
  EXPECT_EQ(spinner.Nap(kStart), std::nullopt);
  EXPECT_EQ(spinner.Nap(kStart + milliseconds(5)), std::nullopt);
}

}  // namespace
}  // namespace weft::local
