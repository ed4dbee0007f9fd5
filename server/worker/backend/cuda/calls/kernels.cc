#include "server/worker/backend/cuda/calls/kernels.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "server/worker/backend/cuda/calls/ptx.h"

namespace weft::cuda {

absl::StatusOr<CUfunction> FindKernel(const Gpu& gpu, std::string_view file, std::string_view name,
                                      DType dtype) {
  static auto& modules = *new absl::flat_hash_map<std::pair<CUcontext, const char*>, CUmodule>;
  const char* ptx =
      std::ranges::find(CallPtx(), absl::StrCat(file, ".ptx"), &EmbeddedFile::name)->content.data();
  CUmodule& module = modules[{gpu.context(), ptx}];
  if (module == nullptr) WEFT_RETURN_IF_ERROR(WEFT_CU(cuModuleLoadData, &module, ptx));
  CUfunction kernel = nullptr;
  const std::string symbol = absl::StrCat(name, "_", DTypeName(dtype));
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuModuleGetFunction, &kernel, module, symbol.c_str()));
  return kernel;
}

}  // namespace weft::cuda
