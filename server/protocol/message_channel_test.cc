#include "server/protocol/message_channel.h"

#include <gtest/gtest.h>

#include <variant>

#include "base/mapping.h"
#include "server/protocol/archive.h"

namespace weft {
namespace {

struct Note {
  int number = 0;
  std::string text;
  std::vector<std::optional<bool>> flags;

  bool operator==(const Note&) const = default;
};
using Message = std::variant<Note, uint64_t>;
using TestChannel = Channel<Message, Message>;

TEST(Channel, DeliversMessagesOfAnySizeInOrderWithTheirDescriptors) {
  auto [a, b] = *MakeSocketPair();
  TestChannel sender(std::move(a)), receiver(std::move(b));
  std::vector<Note> notes;
  for (int i = 0; i < 200; ++i) {
    notes.push_back({i, std::string(i % 50 == 7 ? 1 << 20 : i, 'x'), {true, std::nullopt}});
    sender.Queue(notes.back(), i % 3 == 0 ? MakeSealedMemfd("test", i)->get() : -1);
  }

  for (int i = 0; i < 200;) {
    ASSERT_TRUE(sender.Flush().ok());
    const auto received = receiver.Receive();
    for (const auto& [message, fd] : received.value()) {
      ASSERT_TRUE(std::get<Note>(message) == notes[i]);
      ASSERT_EQ(lseek(fd.get(), 0, SEEK_END), i % 3 == 0 ? i : -1);
      ++i;
    }
  }
  EXPECT_FALSE(*sender.Flush());
}

TEST(Channel, ClosingIsSeenOnlyAfterTheLastMessage) {
  auto [a, b] = *MakeSocketPair();
  TestChannel receiver(std::move(b));
  ASSERT_TRUE(TestChannel(std::move(a)).Send(uint64_t{5}).ok());

  EXPECT_EQ(receiver.ReceiveOne()->message, Message(uint64_t{5}));
  EXPECT_TRUE(absl::IsUnavailable(receiver.ReceiveOne().status()));
  EXPECT_TRUE(absl::IsUnavailable(receiver.Send(uint64_t{1})));
}

TEST(Channel, RefusesAMessageOverItsLimit) {
  auto [a, b] = *MakeSocketPair();
  TestChannel sender(std::move(a)), receiver(std::move(b), 100);
  ASSERT_TRUE(sender.Send(Note{.text = std::string(100, 'x')}).ok());

  EXPECT_TRUE(absl::IsDataLoss(receiver.Receive().status()));
}

TEST(Codec, RefusesTruncatedBytesBadIndicesAndHugeLengths) {
  std::string good;
  Codec<Message>::Append(Note{1, "text", {false}}, good);
  const auto refused = [](const std::string& bytes) {
    return absl::IsDataLoss(Codec<Message>::Parse(bytes).status());
  };
  const auto with_byte = [&](size_t at, char value) {
    return std::string(good).replace(at, 1, 1, value);
  };

  EXPECT_FALSE(refused(good));
  for (size_t size = 0; size < good.size(); ++size) EXPECT_TRUE(refused(good.substr(0, size)));
  EXPECT_TRUE(refused(good + "x"));
  EXPECT_TRUE(refused(with_byte(0, 2)));       // The index is too large,
  EXPECT_TRUE(refused(with_byte(3, '\xFF')));  // or negative.
  EXPECT_TRUE(refused(with_byte(14, 1)));      // The text has 2^48 bytes.
}

TEST(SealedMemfd, CannotBeResized) {
  const UniqueFd fd = *MakeSealedMemfd("test", 4096);
  EXPECT_NE(ftruncate(fd.get(), 0), 0);
  EXPECT_NE(ftruncate(fd.get(), 8192), 0);
}

}  // namespace
}  // namespace weft
