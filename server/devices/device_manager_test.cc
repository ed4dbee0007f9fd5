#include "server/devices/device_manager.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <signal.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/mapping.h"

namespace weft {
namespace {

using testing::HasSubstr;

constexpr char kProgram[] = "server/devices/weft-keeper";

std::string RefusalOf(const std::string& devices) {
  const absl::Status status = DeviceManager::Start(kProgram, devices).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
  return std::string(status.message());
}

TEST(Devices, ABadListIsRefusedWithItsCause) {
  EXPECT_THAT(RefusalOf("gpu"), HasSubstr("\"gpu\" is not a device"));
  EXPECT_THAT(RefusalOf("cpu,"), HasSubstr("\"\" is not a device"));
  EXPECT_THAT(RefusalOf("cuda:-1"), HasSubstr("is not a device"));
  EXPECT_THAT(RefusalOf("--help"), HasSubstr("is not a device"));
  EXPECT_THAT(RefusalOf("cpu,cuda:0"), HasSubstr("mixes"));
  EXPECT_THAT(RefusalOf("cuda:999"), HasSubstr("GPU"));
  std::string many = "cpu";
  for (int i = 0; i < kMaxDevices; ++i) many += ",cpu";
  EXPECT_THAT(RefusalOf(many), HasSubstr("more than 31"));
}

TEST(Devices, CaseAndSpacesDoNotMatter) {
  const auto device_manager = DeviceManager::Start(kProgram, "CPU, cpu");
  ASSERT_TRUE(device_manager.ok()) << device_manager.status();
  EXPECT_EQ(DeviceList((*device_manager)->devices()), "cpu,cpu");
}

TEST(Devices, ThereIsAlwaysADefault) {
  const auto device_manager = DeviceManager::Start(kProgram, "");
  ASSERT_TRUE(device_manager.ok()) << device_manager.status();
  EXPECT_GT((*device_manager)->devices().at(0).free_bytes, 0);
}

class Slabs : public testing::TestWithParam<std::string> {
 protected:
  static constexpr uint64_t kBytes = 40 << 20;

  void SetUp() override {
    if (GetParam() != "cpu" && std::getenv("WEFT_TEST_CUDA") == nullptr) {
      GTEST_SKIP() << "needs WEFT_TEST_CUDA=1";
    }
    device_manager_ = DeviceManager::Start(kProgram, GetParam()).value();
    device_ = device_manager_->MakeSlab(Device(0), kBytes).value();
    host_ = device_manager_->MakeSlab(Place::kHost, kBytes).value();
    mapping_ = Mapping::Map(host_.get(), kBytes).value();
    std::memset(mapping_.data(), 1, kBytes);
  }

  DeviceManager::Transfer Download(uint64_t offset, uint64_t bytes) const {
    return {{device_.get(), Device(0), kBytes, offset},
            {host_.get(), Place::kHost, kBytes, offset},
            bytes};
  }
  uint64_t Zeros(uint64_t offset, uint64_t bytes) const {
    return std::count(mapping_.data() + offset, mapping_.data() + offset + bytes, 0);
  }

  std::unique_ptr<DeviceManager> device_manager_;
  UniqueFd device_;
  UniqueFd host_;
  Mapping mapping_;
};

INSTANTIATE_TEST_SUITE_P(On, Slabs, testing::Values("cpu", "cuda:0"),
                         [](const auto& info) { return info.index == 0 ? "Cpu" : "Cuda"; });

TEST_P(Slabs, StartZeroedAndCopyExactlyTheRangesAskedFor) {
  constexpr uint64_t kLarge = (17 << 20) + 3;
  std::vector<DeviceManager::Transfer> transfers = {Download(5, kLarge)};
  for (uint64_t i = 0; i < 5000; ++i) transfers.push_back(Download((20 << 20) + i * 4096, 4001));

  ASSERT_EQ(device_manager_->Copy(transfers), absl::OkStatus());

  for (const auto& [from, to, bytes] : transfers) ASSERT_EQ(Zeros(to.offset, bytes), bytes);
  EXPECT_EQ(Zeros(0, kBytes), kLarge + 5000 * 4001);
}

TEST_P(Slabs, OneCopyMayUseHundreds) {
  std::vector<UniqueFd> targets;
  std::vector<DeviceManager::Transfer> transfers;
  for (uint64_t i = 0; i < 300; ++i) {
    transfers.push_back(Download(i, 1));
    transfers.back().to.slab = targets.emplace_back(dup(host_.get())).get();
  }
  ASSERT_EQ(device_manager_->Copy(transfers), absl::OkStatus());
  EXPECT_EQ(Zeros(0, 1000), 300);
}

TEST_P(Slabs, ACopyPastTheEndIsRefused) {
  const DeviceManager::Transfer transfer = Download(kBytes - 1, 2);
  EXPECT_TRUE(absl::IsInvalidArgument(device_manager_->Copy({&transfer, 1})));
}

TEST_P(Slabs, OutliveTheDeviceManagerWhichIsReplaced) {
  const int first = device_manager_->pid();
  ASSERT_EQ(kill(first, SIGKILL), 0);
  const DeviceManager::Transfer transfer = Download(0, 8);

  ASSERT_EQ(device_manager_->Copy({&transfer, 1}), absl::OkStatus());

  EXPECT_EQ(Zeros(0, 16), 8);
  EXPECT_NE(device_manager_->pid(), first);
}

TEST_P(Slabs, OneLargerThanTheGpuIsResourceExhausted) {
  if (GetParam() == "cpu") GTEST_SKIP() << "host memory is taken only when touched";
  const absl::Status status = device_manager_->MakeSlab(Device(0), uint64_t{1} << 40).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
}

}  // namespace
}  // namespace weft
