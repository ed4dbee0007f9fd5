#include "server/compiler/record.h"

#include "server/compiler/files.h"
#include "server/protocol/archive.h"

namespace weft {

template struct Codec<KernelRecord>;

std::optional<KernelRecord> FindRecord(FileCache& cache, const std::string& key) {
  const FileCache::File file = cache.Find(key + ".kernel");
  if (file == nullptr) return std::nullopt;
  absl::StatusOr<KernelRecord> record =
      Codec<KernelRecord>::Parse(ReadWholeFile(*file).value_or(""));
  if (!record.ok()) return std::nullopt;
  return *std::move(record);
}

absl::Status PutRecord(FileCache& cache, const std::string& key, const KernelRecord& record) {
  std::string bytes;
  Codec<KernelRecord>::Append(record, bytes);
  return cache.Put(key + ".kernel", bytes).status();
}

}  // namespace weft
