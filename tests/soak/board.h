// What the soak and its clients share, in a mapped file.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>

#include "tests/random/player.h"

namespace weft::test {

constexpr int kMostTenants = 64;
constexpr int kMostClients = 256;
constexpr int kFewestClients = 5;  // So that one is deaf.

struct Board {
  using Text = std::array<char, 256>;

  struct Tenant {
    Text token;
    std::atomic<int64_t> scenarios;  // That have been played to their end.
  };

  Text address;
  uint64_t seed;
  int devices;
  int tenant_count;
  std::array<Tenant, kMostTenants> tenants;
  std::array<WorkerKills, kMostTenants + 1> kills;  // The last tenant is the steward's.
  std::atomic<uint64_t> next_scenario;
  std::atomic<bool> stopping;
  // When each client last began a scenario, in nanoseconds since 1970.
  std::array<std::atomic<int64_t>, kMostClients> heartbeats;

  int TenantOf(int client) const { return client % tenant_count; }
};

// A new file is a board of zeros. It stays mapped until the process ends.
Board& MapBoard(const std::filesystem::path& path);

// The others' workers are never killed, so none of their jobs may fail for it.
constexpr bool LosesWorkers(int tenant) { return tenant % 2 == 1; }
constexpr bool HasSmallQuota(int tenant) { return tenant % 8 == 2 || tenant % 8 == 3; }
constexpr bool IsDeaf(int client) { return client % 9 == 4; }

}  // namespace weft::test
