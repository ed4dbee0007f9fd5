#include "core/graph/task_arguments.h"

#include <memory_resource>

#include "absl/container/flat_hash_map.h"

namespace weft {

struct ArgumentPool::Memory : std::pmr::monotonic_buffer_resource {
  template <typename T>
  const T* Copy(std::span<const T> values) {
    if (values.empty()) return nullptr;
    T* const copy = std::pmr::polymorphic_allocator<T>(this).allocate(values.size());
    std::uninitialized_copy(values.begin(), values.end(), copy);
    return copy;
  }

  absl::flat_hash_map<const char*, const char*> originals;
};

TaskArguments ArgumentPool::Keep(std::string_view bytes, std::span<const Relocation> relocations) {
  if (memory_ == nullptr) memory_ = std::make_shared<Memory>();
  bytes_ += bytes.size() + relocations.size_bytes();
  return {{memory_->Copy(std::span(bytes)), bytes.size()},
          {memory_->Copy(relocations), relocations.size()}};
}

TaskArguments ArgumentPool::Replace(const TaskArguments& written, std::string_view bytes) {
  const TaskArguments replaced = {Keep(bytes).bytes, written.relocations};
  memory_->originals[replaced.bytes.data()] = written.bytes.data();
  return replaced;
}

std::string_view ArgumentPool::AsWritten(const TaskArguments& arguments) const {
  if (memory_ == nullptr) return arguments.bytes;
  const auto found = memory_->originals.find(arguments.bytes.data());
  if (found == memory_->originals.end()) return arguments.bytes;
  return {found->second, arguments.bytes.size()};
}

}  // namespace weft
