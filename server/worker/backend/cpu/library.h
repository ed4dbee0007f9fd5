#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace weft::cpu {

// A shared library of kernels.
class Library {
 public:
  // With `own_variables`, it loads a private copy, which shares no variables with other loads.
  static absl::StatusOr<std::unique_ptr<Library>> Open(const std::string& path, bool own_variables);

  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  // Returns null if the library lacks the symbol.
  void* Find(const std::string& symbol) const;

 private:
  Library(void* handle, UniqueFd copy) : handle_(handle), copy_(std::move(copy)) {}

  void* handle_;
  UniqueFd copy_;
};

}  // namespace weft::cpu
