// A translation unit: kernels that one run of a compiler builds together.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/kernel.h"
#include "server/compiler/record.h"
#include "server/compiler/runner.h"
#include "server/compiler/source/mentions.h"
#include "server/compiler/source/source_module.h"

namespace weft {

struct Unit {
  struct Member {
    const Kernel* kernel;
    const Mentions* mentions;
    std::string key;  // In the cache.
    bool batched;     // Whether to try for a batched entry.
  };

  Toolchain toolchain;
  int cuda_architecture = 0;
  std::vector<const SourceModule*> modules;
  std::vector<Member> members;
  bool has_shared_variables = false;
  absl::Time deadline = absl::InfiniteFuture();
};

struct BuiltUnit {
  std::vector<KernelRecord> records;  // One for each member.
  std::vector<FileCache::File> files;
};

// The preludes that a unit must include for this kernel.
std::vector<std::string_view> PreludesOf(const Kernel& kernel, const Mentions& mentions,
                                         Toolchain toolchain);

// Compiles a unit and puts its files in the cache.
absl::StatusOr<BuiltUnit> BuildUnit(const Unit& unit, CompileRunner& runner, FileCache& cache);

}  // namespace weft
