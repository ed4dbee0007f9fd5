#include "base/memory_limit.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <string>

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kGiB = uint64_t{1} << 30;
constexpr char kVersion2[] = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";
constexpr char kNoLimitInVersion1[] = "9223372036854771712\n";

std::optional<uint64_t> LimitOf(const std::string& cgroups, const std::string& mounts,
                                std::map<std::string, std::string> files) {
  const fs::path root = fs::path(testing::TempDir()) / "cgroup-root";
  fs::remove_all(root);
  files["proc/self/cgroup"] = cgroups;
  files["proc/self/mountinfo"] = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts;
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  return CgroupMemoryLimit(root);
}

TEST(CgroupMemoryLimit, IsTheLowestOnTheWayToTheRoot) {
  EXPECT_EQ(LimitOf("0::/a/b:c/d\n", kVersion2,
                    {{"cg/a/memory.max", "3000\n"},
                     {"cg/a/b:c/memory.max", "2000\n"},
                     {"cg/a/b:c/d/memory.max", "max\n"},
                     {"cg/a/other/memory.max", "1000\n"}}),
            2000);
}

TEST(CgroupMemoryLimit, IsAtTheMountInANamespaceAndCountsThrottling) {
  EXPECT_EQ(LimitOf("0::/\n", kVersion2, {{"cg/memory.max", "3000\n"}}), 3000);
  EXPECT_EQ(LimitOf("0::/\n", kVersion2, {{"cg/memory.max", "3000"}, {"cg/memory.high", "2500"}}),
            2500);
}

TEST(CgroupMemoryLimit, IsFoundInVersion1WhereOnlyASubtreeIsMounted) {
  const std::string cgroups = "5:cpu:/elsewhere\n4:blkio,memory:/pods/one/weft\n0::/\n";
  const std::string mounts =
      "30 23 0:26 / /cg rw - cgroup2 cgroup2 rw\n"
      "31 23 0:27 /pods/one /my\\040cg rw - cgroup cgroup rw,blkio,memory\n"
      "32 23 0:27 /pods/two /two rw - cgroup cgroup rw,blkio,memory\n";
  EXPECT_EQ(LimitOf(cgroups, mounts,
                    {{"my cg/memory.limit_in_bytes", kNoLimitInVersion1},
                     {"my cg/weft/memory.limit_in_bytes", "4096\n"},
                     {"two/memory.limit_in_bytes", "1024\n"}}),
            4096);
  EXPECT_EQ(LimitOf(cgroups, mounts,
                    {{"my cg/weft/memory.limit_in_bytes", kNoLimitInVersion1},
                     {"my cg/weft/memory.stat", "rss 5\nhierarchical_memory_limit 8192\n"}}),
            8192);
}

TEST(CgroupMemoryLimit, IsNoneWithoutALimitOrWithoutCgroups) {
  EXPECT_EQ(LimitOf("0::/a\n", kVersion2, {{"cg/a/memory.max", "max\n"}}), std::nullopt);
  EXPECT_EQ(LimitOf("4:memory:/\n", "31 23 0:27 / /cg rw - cgroup cgroup rw,memory\n",
                    {{"cg/memory.limit_in_bytes", kNoLimitInVersion1}}),
            std::nullopt);
  EXPECT_EQ(LimitOf("", "", {}), std::nullopt);
}

TEST(HostMemory, IsDividedSoThatTheSharesFitInTheLimit) {
  const HostMemory memory = HostMemory::Divide(1024 * kGiB, 64 * kGiB);
  EXPECT_EQ(memory.total, 64 * kGiB);
  EXPECT_EQ(memory.data, 40 * kGiB);
  EXPECT_EQ(memory.cpu_data, 20 * kGiB);
  EXPECT_EQ(memory.workers, 16 * kGiB);
  EXPECT_EQ(memory.compiler, 4 * kGiB);
  EXPECT_EQ(memory.compilers, 16);
}

TEST(HostMemory, IsTheMachinesWithoutALimit) {
  const HostMemory memory = HostMemory::Divide(32 * kGiB, std::nullopt);
  EXPECT_EQ(memory.total, 32 * kGiB);
  EXPECT_EQ(memory.data, 32 * kGiB);
  EXPECT_EQ(memory.cpu_data, 32 * kGiB);
  EXPECT_EQ(memory.compiler, 8 * kGiB);
}

}  // namespace
}  // namespace weft
