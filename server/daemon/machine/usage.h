// What each tenant makes the daemon hold. docs/admins/tenants.md describes the limits.
#pragma once

#include <cstdint>
#include <memory>

#include "server/daemon/config/policy.h"
#include "server/daemon/machine/meter.h"

namespace weft {

// About what the daemon takes to keep track of an array, with an instance of each piece at each
// place.
constexpr uint64_t HeapBytesOfData(uint64_t pieces, uint64_t places) {
  return 1024 + pieces * (96 + 112 * places);
}

// What all tenants together may hold.
struct Resources {
  // `host_bytes` is the machine's budget for data. The process's own limits give the rest.
  explicit Resources(uint64_t host_bytes);

  const std::shared_ptr<Meter> memory;
  const std::shared_ptr<Meter> heap;  // The part of that which the daemon allocates for itself.
  const std::shared_ptr<Meter> descriptors;
};

// One tenant's meters. Thread-safe.
struct Usage {
  // A tenant may always have so many connections and calls, so that one that is at a limit can
  // still see why, and free something.
  static constexpr uint64_t kAssuredConnections = 16;
  static constexpr int kAssuredCalls = 64;

  Usage(const Resources& resources, const Quotas& quotas);

  void SetQuotas(const Quotas& quotas) const;
  // The most bytes that a cache should keep, given what it would keep with no limit.
  uint64_t CacheLimit(uint64_t bytes) const;

  // Bytes of data on the host. The ledger keeps this, and applies the quota.
  const std::shared_ptr<Meter> host_memory;
  // Bytes of graphs, modules, tiles and signals, and of most of the work in progress.
  const std::shared_ptr<Meter> daemon_memory;
  // Bytes of connections, calls, messages, jobs and plans. The first few MiB are exempt.
  const std::shared_ptr<Meter> work;
  const std::shared_ptr<Meter> descriptors;
  const std::shared_ptr<Meter> connections;  // Each is also a descriptor.
};

}  // namespace weft
