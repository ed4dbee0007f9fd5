#include "server/daemon/machine/usage.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>

namespace weft {
namespace {

constexpr uint64_t kExemptWorkBytes = 32 << 20;
constexpr uint64_t kMaxConnections = 4096;
// For the daemon's own files, compilers and workers, and for callers who are not yet known.
constexpr uint64_t kMostUncountedDescriptors = 4096;

std::shared_ptr<Meter> MakeMeter(Meter::Options options) {
  return std::make_shared<Meter>(std::move(options));
}

uint64_t ProcessLimit(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return std::min<uint64_t>(limit.rlim_cur, Meter::kNoQuota);
}

// Threads' stacks and the allocator's free blocks count towards these limits too.
uint64_t HeapCapacity() { return std::min(ProcessLimit(RLIMIT_DATA), ProcessLimit(RLIMIT_AS)) / 2; }

uint64_t DescriptorCapacity() {
  uint64_t most = ProcessLimit(RLIMIT_NOFILE);
  // Most descriptors are also mapped, and a process that runs out of mappings can't allocate.
  if (uint64_t mappings = 0; std::ifstream("/proc/sys/vm/max_map_count") >> mappings) {
    most = std::min(most, mappings - mappings / 4);
  }
  return most - std::min(most / 2, kMostUncountedDescriptors);
}

}  // namespace

// The budget for data leaves some of the machine over, so data that fills it still leaves room for
// the graphs that use it.
Resources::Resources(uint64_t host_bytes)
    : memory(MakeMeter({.quota = host_bytes + std::min<uint64_t>(host_bytes / 8, 1 << 30)})),
      heap(MakeMeter({.parent = memory, .quota = HeapCapacity()})),
      descriptors(MakeMeter({.quota = DescriptorCapacity()})) {}

Usage::Usage(const Resources& resources, const Quotas& quotas)
    : host_memory(MakeMeter({.parent = resources.memory})),
      daemon_memory(MakeMeter({.parent = resources.heap,
                               .name = "daemon_memory",
                               .advice = "remove graphs, await unused signals, use larger tiles, "
                                         "use repeat for what repeats, or send less at once"})),
      work(MakeMeter({.parent = daemon_memory, .exempt = kExemptWorkBytes})),
      descriptors(MakeMeter({.parent = resources.descriptors,
                             .name = "descriptors",
                             .advice = "end loans, free shared memory, or close connections"})),
      connections(MakeMeter({.parent = descriptors,
                             .name = "connections",
                             .advice = "close connections, end loans, or free shared memory",
                             .exempt = kAssuredConnections,
                             .quota = kMaxConnections - kAssuredConnections})) {
  SetQuotas(quotas);
}

void Usage::SetQuotas(const Quotas& quotas) const {
  const auto set = [&](Meter& meter, std::string_view name, std::optional<uint64_t> quota,
                       uint64_t parts) {
    meter.SetLimit(quota, !quota && quotas.HasDefault(name) ? parts : 1);
  };
  set(*host_memory, "host_memory", quotas.host_memory, 2);
  set(*daemon_memory, "daemon_memory", quotas.daemon_memory, 4);
  set(*descriptors, "descriptors", quotas.descriptors, 2);
}

uint64_t Usage::CacheLimit(uint64_t bytes) const { return std::min(bytes, work->limit() / 4); }

}  // namespace weft
