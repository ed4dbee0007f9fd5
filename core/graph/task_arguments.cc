#include "core/graph/task_arguments.h"

#include <memory_resource>

namespace weft {

struct ArgumentPool::Memory : std::pmr::monotonic_buffer_resource {
  template <typename T>
  const T* Copy(std::span<const T> values) {
    if (values.empty()) return nullptr;
    T* const copy = std::pmr::polymorphic_allocator<T>(this).allocate(values.size());
    std::uninitialized_copy(values.begin(), values.end(), copy);
    return copy;
  }
};

TaskArguments ArgumentPool::Keep(std::string_view bytes, std::span<const Relocation> relocations) {
  if (memory_ == nullptr) memory_ = std::make_shared<Memory>();
  bytes_ += bytes.size() + relocations.size_bytes();
  return {{memory_->Copy(std::span(bytes)), bytes.size()},
          {memory_->Copy(relocations), relocations.size()}};
}

}  // namespace weft
