#include "server/worker/backend/cuda/calls/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace weft::cuda {

Library::Library(std::string_view title, std::string_view file) : title_(title) {
  std::vector<std::string> paths;
  if (const char* home = std::getenv("WEFT_CUDA_HOME")) {
    paths = {absl::StrCat(home, "/lib/", file), absl::StrCat(home, "/lib64/", file)};
  }
  paths.push_back(absl::StrCat("/usr/local/cuda/lib64/", file));
  paths.emplace_back(file);
  if (const char* folders = std::getenv("WEFT_CUDA_LIBRARIES")) {
    for (const std::string_view folder : absl::StrSplit(folders, ':', absl::SkipEmpty()))
      paths.push_back(absl::StrCat(folder, "/", file));
  }
  for (const std::string& path : paths) {
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  Fail(dlerror());
}

void* Library::Find(const char* name) {
  if (handle_ == nullptr) return nullptr;
  void* address = dlsym(handle_, name);
  if (address == nullptr) Fail(dlerror());
  return address;
}

void Library::Fail(const char* reason) {
  status_ = absl::FailedPreconditionError(
      absl::StrCat("this call needs ", title_, ", which the daemon can't load (", reason,
                   ")\n  install it for CUDA ", CUDA_VERSION / 1000,
                   " and restart weftd, or give the task `place: host`"));
}

absl::Status LibraryStatus(int result, const char* function) {
  if (result == 0) return absl::OkStatus();
  const std::string failure = absl::StrCat(function, " failed with status ", result);
  // Each library's ALLOC_FAILED.
  constexpr std::pair<std::string_view, int> kNoMemory[] = {
      {"cublas", 3}, {"cusolver", 2}, {"cufft", 2}, {"cusparse", 2}};
  for (const auto& [prefix, number] : kNoMemory) {
    if (result == number && std::string_view(function).starts_with(prefix)) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the GPU has no room for a library's own memory (", failure,
                       ")\n  leave more of it free, with weftd's --device-memory"));
    }
  }
  return absl::InternalError(failure);
}

cudaDataType DataTypeOf(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return CUDA_R_16F;
    case DType::kBf16:
      return CUDA_R_16BF;
    case DType::kF32:
      return CUDA_R_32F;
    case DType::kC64:
      return CUDA_C_32F;
    case DType::kC128:
      return CUDA_C_64F;
    default:
      return CUDA_R_64F;
  }
}

}  // namespace weft::cuda
