// CUDA's math libraries, loaded at first use. Weft builds without their headers, so each user
// declares the few functions that it calls.
#pragma once

#include <library_types.h>

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/graph/error.h"
#include "core/graph/layout.h"
#include "server/devices/cuda/gpu.h"

namespace weft::cuda {

// A library that is never unloaded. Every function that it finds returns 0 or an error number.
class Library {
 public:
  Library(std::string_view title, std::string_view file);

  // Says what to install, if the library or a function that was looked for is missing.
  const absl::Status& status() const { return status_; }

  void* Find(const char* name);

 private:
  void Fail(const char* reason);

  std::string_view title_;
  void* handle_ = nullptr;
  absl::Status status_;
};

absl::Status LibraryStatus(int result, const char* function);

template <typename... Parameters>
class Function {
 public:
  Function(Library& library, const char* name)
      : name_(name), address_(reinterpret_cast<int (*)(Parameters...)>(library.Find(name))) {}

  absl::Status operator()(Parameters... arguments) const {
    return LibraryStatus(address_(arguments...), name_);
  }

 private:
  const char* name_;
  int (*address_)(Parameters...);
};

// `Api` is a struct of a `library` and its functions.
template <typename Api>
absl::StatusOr<const Api*> Load() {
  static const Api* const api = new Api;
  WEFT_RETURN_IF_ERROR(api->library.status());
  return api;
}

// A library's handle for a GPU. Steps share it, and set all that they rely on before each call.
template <typename Api>
absl::StatusOr<void*> HandleFor(const Api& api, const Gpu& gpu) {
  static auto& handles = *new absl::flat_hash_map<CUcontext, void*>;
  if (const auto found = handles.find(gpu.context()); found != handles.end()) return found->second;
  void* handle = nullptr;
  WEFT_RETURN_IF_ERROR(api.create(&handle));
  return handles[gpu.context()] = handle;
}

cudaDataType RealDataType(DType dtype);

}  // namespace weft::cuda
