#include "server/worker/backend/cpu/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include <cerrno>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/graph/error.h"

namespace weft::cpu {
namespace {

std::string PathOf(const UniqueFd& fd) { return absl::StrCat("/proc/self/fd/", fd.get()); }

absl::StatusOr<UniqueFd> CopyToMemory(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, "can't open its compiled code");
  UniqueFd copy(memfd_create("weft-kernels", MFD_CLOEXEC));
  ssize_t count = copy.valid() ? 1 : -1;
  while (count > 0) count = sendfile(copy.get(), file.get(), nullptr, 1 << 30);
  if (count < 0) return absl::ErrnoToStatus(errno, "can't copy its compiled code");
  return copy;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Library>> Library::Open(const std::string& path,
                                                       bool own_variables) {
  UniqueFd copy;
  if (own_variables) {
    WEFT_ASSIGN_OR_RETURN(copy, CopyToMemory(path));
  }
  void* handle = dlopen((own_variables ? PathOf(copy) : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat("can't load its compiled code: ", dlerror()));
  }
  return std::unique_ptr<Library>(new Library(handle, std::move(copy)));
}

Library::~Library() {
  dlclose(handle_);
  if (!copy_.valid()) return;
  // The loader identifies a library by its path, which here contains the descriptor's number. If
  // the library is still loaded, keep the descriptor open so that no other copy gets that number.
  if (void* still_loaded = dlopen(PathOf(copy_).c_str(), RTLD_NOW | RTLD_NOLOAD)) {
    dlclose(still_loaded);
    static auto& reserved = *new std::vector<UniqueFd>;
    reserved.push_back(std::move(copy_));
  }
}

void* Library::Find(const std::string& symbol) const { return dlsym(handle_, symbol.c_str()); }

}  // namespace weft::cpu
