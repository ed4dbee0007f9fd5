#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/compiler/cache.h"
#include "server/compiler/prelude/type_code.h"
#include "server/protocol/code.h"
#include "server/protocol/compiler_messages.h"

namespace weft {

// This is part of every cache key. Change it when a record's layout changes, or the way that a unit
// is put together.
constexpr std::string_view kRecordFormat = "10";

// What the cache keeps for one kernel on one target. Paths are names in the cache.
struct KernelRecord {
  TargetCode code;
  EntryPoint ptx;  // Of a __global__ function, or of the probe of a simple body.
  uint32_t max_batched_threads = 0;
  std::optional<StageCode> stage;
  // A kernel that has only been read has these, and no code.
  std::vector<TypeCode> signature;  // Of a GlobalKernel that has source.
  Reading reading;

  const std::string& unit_file() const {
    return code.plain.path.empty() ? code.batched.path : code.plain.path;
  }
};

// Returns nothing if the record is missing or damaged.
std::optional<KernelRecord> FindRecord(FileCache& cache, const std::string& key);
absl::Status PutRecord(FileCache& cache, const std::string& key, const KernelRecord& record);

}  // namespace weft
