// A translation unit: kernels that one run of a compiler builds together.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/kernel.h"
#include "server/compiler/binary_module.h"
#include "server/compiler/record.h"
#include "server/compiler/runner.h"
#include "server/compiler/source/mentions.h"
#include "server/compiler/source/source_module.h"

namespace weft {

// The CPU runs the PTX of the last architecture without clusters.
constexpr int kCpuArchitecture = 80;

struct Unit {
  struct Member {
    const Kernel* kernel;
    const Mentions* mentions;
    std::string name;  // For errors.
    std::string key;   // In the cache.
    bool batched;      // Whether to try for a batched entry.
    // In a module of PTX: its name, and those of the variables that its tasks set.
    std::string symbol;
    std::vector<std::string> variables;
  };

  Toolchain toolchain;
  bool on_cpu = false;
  const BinaryModule* ptx = nullptr;  // For Toolchain::kPtx, in place of modules.
  std::vector<const SourceModule*> modules;
  std::vector<Member> members;
  bool has_shared_variables = false;
  // Whether the host's compiler gets the source if it is no device code.
  bool may_be_host_code = false;
  bool is_only_read = false;  // Its records get summaries and signatures, and no code.
};

struct BuiltUnit {
  std::vector<KernelRecord> records;  // One for each member.
  std::vector<FileCache::File> files;
};

// The preludes that a unit must include for this kernel.
std::vector<std::string_view> PreludesOf(const Kernel& kernel, const Mentions& mentions,
                                         bool on_cpu, bool as_probe);

// The size of each parameter of a kernel's plain entry, as its tasks pass it.
std::vector<uint32_t> ParameterBytes(const Kernel& kernel);

// Compiles a unit and puts its files in the cache.
absl::StatusOr<BuiltUnit> BuildUnit(const Unit& unit, const CompileTools& tools);

}  // namespace weft
