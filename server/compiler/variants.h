// Has weft-compile make the batched entries and the stages of a module's kernels, from its PTX.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/compiler/record.h"
#include "server/compiler/runner.h"
#include "server/protocol/compiler_messages.h"

namespace weft {

// Fills in the record of each request. Returns the file of the batched entries, or null if there is
// none. Where NVRTC is missing, no kernel gets any variant.
absl::StatusOr<FileCache::File> AddVariants(std::string_view ptx,
                                            const std::vector<VariantRequest>& requests,
                                            std::span<KernelRecord* const> records,
                                            const CompileTools& tools);

}  // namespace weft
