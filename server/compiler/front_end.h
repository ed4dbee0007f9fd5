// Compiles a unit's source. A __global__ function is first read and then built, from the same
// source, so the outputs are kept for as long as this lives. It is thread-safe.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/compiler/emit/unit_text.h"
#include "server/compiler/runner.h"

namespace weft {

class FrontEnd {
 public:
  // If the source has errors, there is only a log.
  struct Output {
    bool succeeded = false;
    std::string log;
    std::string binary;
    std::string ptx;
    std::vector<std::string> names;  // The linker's, for each expression.
  };

  absl::StatusOr<Output> Compile(const UnitText& text, const std::vector<std::string>& expressions,
                                 const std::vector<std::string>& flags, const CompileTools& tools);

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Output> outputs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft
