// CUDA's math libraries, loaded at first use. Weft builds without their headers, so each user
// declares the few functions that it calls.
#pragma once

#include <library_types.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "core/graph/ids.h"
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
  Function(Library& library, std::string name)
      : name_(std::move(name)),
        address_(reinterpret_cast<int (*)(Parameters...)>(library.Find(name_.c_str()))) {}

  absl::Status operator()(Parameters... arguments) const {
    return LibraryStatus(address_(arguments...), name_.c_str());
  }

 private:
  std::string name_;
  int (*address_)(Parameters...);
};

// One function for each of f32, f64, c64 and c128, named PREFIX, a letter and the rest.
template <typename... Parameters>
class Functions {
 public:
  Functions(Library& library, std::string_view prefix, std::string_view real,
            std::string_view complex = "")
      : all_{{{library, absl::StrCat(prefix, "S", real)},
              {library, absl::StrCat(prefix, "D", real)},
              {library, absl::StrCat(prefix, "C", complex.empty() ? real : complex)},
              {library, absl::StrCat(prefix, "Z", complex.empty() ? real : complex)}}} {}

  const Function<Parameters...>& operator[](DType dtype) const {
    return all_[Number(dtype) - Number(DType::kF32)];
  }

 private:
  std::array<Function<Parameters...>, 4> all_;
};

struct DestroyBy {
  const Function<void*>* destroy;
  void operator()(void* descriptor) const { LogIfFailed((*destroy)(descriptor)); }
};
using Descriptor = std::unique_ptr<void, DestroyBy>;

absl::StatusOr<Descriptor> Create(const auto& create, const Function<void*>& destroy,
                                  auto... arguments) {
  void* descriptor = nullptr;
  WEFT_RETURN_IF_ERROR(create(&descriptor, arguments...));
  return Descriptor(descriptor, {&destroy});
}

// The libraries share these.
enum class Operation : int { kPlain, kTransposed, kAdjoint };
enum class Fill : int { kLower, kUpper };
enum class Side : int { kLeft, kRight };
enum class PointerMode : int { kHost, kDevice };

// `Api` is a struct of a `library` and its functions.
template <typename Api>
absl::StatusOr<const Api*> Load() {
  static const Api* const api = new Api;
  WEFT_RETURN_IF_ERROR(api->library.status());
  return api;
}

// A library's handle for a GPU. Steps share it, and set all that they rely on before each call.
// Each `User` has a handle of its own.
template <typename User = void, typename Api>
absl::StatusOr<void*> HandleFor(const Api& api, const Gpu& gpu) {
  static auto& handles = *new absl::flat_hash_map<CUcontext, void*>;
  if (const auto found = handles.find(gpu.context()); found != handles.end()) return found->second;
  void* handle = nullptr;
  WEFT_RETURN_IF_ERROR(api.create(&handle));
  return handles[gpu.context()] = handle;
}

cudaDataType DataTypeOf(DType dtype);

}  // namespace weft::cuda
