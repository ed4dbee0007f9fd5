#include "server/daemon/machine/meter.h"

#include <gtest/gtest.h>

#include <memory>
#include <new>

#include "server/daemon/config/policy.h"

namespace weft {
namespace {

class Meters : public testing::Test {
 protected:
  std::shared_ptr<Meter> Tenant(std::optional<uint64_t> quota, uint64_t parts) {
    auto meter = std::make_shared<Meter>(Meter::Options{.parent = machine_, .name = "things"});
    meter->SetLimit(quota, parts);
    return meter;
  }

  const std::shared_ptr<Meter> machine_ = std::make_shared<Meter>(Meter::Options{.quota = 1000});
};

TEST_F(Meters, GiveEachAPartOfWhatTheOthersLeave) {
  const auto first = Tenant(std::nullopt, 2);
  const auto second = Tenant(std::nullopt, 2);
  absl::StatusOr<Charge> half = first->TryTake(500, "half");
  ASSERT_TRUE(half.ok());
  EXPECT_EQ(QuotaOf(first->TryTake(1, "more").status()).value_or(QuotaUse()).quota, "things");
  EXPECT_EQ(second->room(), 250);

  *half = Charge();
  EXPECT_EQ(second->room(), 500);
}

TEST_F(Meters, HoldAQuotaToWhatIsLeft) {
  const Charge taken = Tenant(std::nullopt, 1)->Take(700);
  EXPECT_EQ(Tenant(100, 1)->limit(), 100);
  EXPECT_EQ(Tenant(900, 1)->limit(), 300);
}

TEST_F(Meters, PassOnOnlyWhatIsNotExempt) {
  const auto tenant = Tenant(100, 1);
  const auto work = std::make_shared<Meter>(Meter::Options{.parent = tenant, .exempt = 30});
  Charge charge = work->Take(50);
  EXPECT_EQ(machine_->used(), 20);
  charge.Set(10);
  EXPECT_EQ(machine_->used(), 0);

  const Charge past_the_quota = tenant->Take(200);
  EXPECT_TRUE(charge.TryAdd(20));
  EXPECT_FALSE(charge.TryAdd(1));
}

TEST_F(Meters, TurnALackOfMemoryIntoARefusalAndKeepNothing) {
  const auto tenant = Tenant(100, 1);
  const auto too_much = [] {
    HeapBudget::Check(1 << 30);
    return absl::OkStatus();
  };
  const auto refused_by_the_system = []() -> absl::Status { throw std::bad_alloc(); };
  EXPECT_TRUE(absl::IsResourceExhausted(Metered(*tenant, "it", too_much)));
  EXPECT_TRUE(absl::IsResourceExhausted(Metered(*tenant, "it", refused_by_the_system)));
  EXPECT_EQ(machine_->used(), 0);
}

}  // namespace
}  // namespace weft
