#include "server/daemon/machine/ledger.h"

#include <gtest/gtest.h>

#include <memory>

#include "absl/time/clock.h"

namespace weft {
namespace {

constexpr uint64_t kLimit = 1024;

std::shared_ptr<Usage> AnyUsage() { return std::make_shared<Usage>(Resources(1 << 30), Quotas()); }

class Lines : public testing::Test {
 protected:
  Account Open() {
    return {ledger_, {}, {[](Demand) {}, [] {}}, AnyUsage()};
  }

  // An eviction that is under way keeps a place for its first waiter, however slow the test is.
  void SetUp() override {
    for (const Place place : {Device(0), Device(1)}) mover_.Report(place, {.copying = true});
  }

  static void Join(Account& account, Place place) {
    account.Ask({place, Shortfall::Kind::kShared});
  }
  static bool HasTurn(const Account& account, Place place) { return !account.Check(place, 0); }

  const Ledger::Space spaces_[3] = {{0, 1 << 30}, {1, 1 << 30, kLimit}, {2, 1 << 30, kLimit}};
  const std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>(spaces_);
  Account mover_ = Open();
  Account early_ = Open();
  Account late_ = Open();
};

TEST_F(Lines, GiveTheEarliestTenantEveryDeviceThatItWaitsFor) {
  Join(early_, Device(0));
  Join(late_, Device(1));
  Join(late_, Device(0));
  Join(early_, Device(1));

  for (const Place place : {Device(0), Device(1)}) {
    EXPECT_TRUE(HasTurn(early_, place));
    EXPECT_FALSE(HasTurn(late_, place));
  }
}

TEST_F(Lines, PutATenantThatWasServedAtTheBack) {
  Join(early_, Device(0));
  Join(late_, Device(0));
  early_.StopAsking();
  Join(early_, Device(0));

  EXPECT_TRUE(HasTurn(late_, Device(0)));
  EXPECT_FALSE(HasTurn(early_, Device(0)));
}

// One tenant has promised its half of a full device. The other half is another's, and idle.
class OldPromise : public testing::Test {
 protected:
  static constexpr uint64_t kHalf = kLimit / 2;

  uint64_t BytesDemandedOfTheIdle(bool copying, uint64_t wanted) {
    for (Account* account : {&busy_, &idle_}) {
      EXPECT_FALSE(account->TakeSlab(Device(0), kHalf));
      EXPECT_FALSE(account->Take(Device(0), kHalf));
    }
    const Offer promise = {.promised_bytes = kHalf, .copying = copying};
    busy_.Report(Device(0), promise);
    absl::SleepFor(absl::Milliseconds(600));
    // Offers are asked for again if the test stalls.
    do {
      demanded_.reset();
      busy_.Report(Device(0), promise);
      idle_.Report(Device(0), {.coldest = absl::UnixEpoch()});
      EXPECT_TRUE(asker_.Ask({Device(0), Shortfall::Kind::kShared, wanted}));
    } while (demanded_ == 0);
    return demanded_.value_or(0);
  }

  std::optional<uint64_t> demanded_;
  const Ledger::Space spaces_[2] = {{0, 1 << 30}, {1, 1 << 30, kLimit}};
  const std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>(spaces_);
  Account asker_ = {ledger_, {}, {[](Demand) {}, [] {}}, AnyUsage()};
  Account busy_ = {ledger_, {}, {[this](Demand) { demanded_ = 0; }, [] {}}, AnyUsage()};
  Account idle_ = {
      ledger_, {}, {[this](Demand it) { demanded_ = it.shortfall.bytes; }, [] {}}, AnyUsage()};
};

TEST_F(OldPromise, IsNotWaitedForIfOtherDataCanGo) {
  EXPECT_EQ(BytesDemandedOfTheIdle(/*copying=*/false, kHalf), kHalf);
}

TEST_F(OldPromise, IsWaitedForWhileItIsCopied) {
  EXPECT_EQ(BytesDemandedOfTheIdle(/*copying=*/true, kHalf), 0);
}

TEST_F(OldPromise, StillCountsForAJobThatNeedsItToo) {
  EXPECT_EQ(BytesDemandedOfTheIdle(/*copying=*/false, kLimit), kHalf);
}

}  // namespace
}  // namespace weft
