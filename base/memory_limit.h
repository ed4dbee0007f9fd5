// How much host memory the daemon and its children may take. Past a cgroup's limit the kernel may
// kill them all at once, as it does in a pod, so each kind of use has a share of that limit.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace weft {

// The lowest memory limit of this process's cgroups and of their ancestors, of version 1 or 2.
// `root` stands for "/".
std::optional<uint64_t> CgroupMemoryLimit(const std::filesystem::path& root = "/");

// The shares of host memory, in bytes.
struct HostMemory {
  static HostMemory Divide(uint64_t physical, std::optional<uint64_t> cgroup_limit);
  // Returns the shares for this process, which are computed at the first call.
  static const HostMemory& Get();

  uint64_t total = 0;     // The machine's memory, or the cgroup's limit if that is less.
  uint64_t data = 0;      // For the slabs at the host.
  uint64_t cpu_data = 0;  // The same, but with cpu devices' slabs, if there are any.
  uint64_t workers = 0;   // For all workers together, beside their slabs.
  uint64_t compiler = 0;  // For the address space of one compiler.
  int compilers = 0;      // How many compilers a tenant has the memory to run at once.
};

}  // namespace weft
