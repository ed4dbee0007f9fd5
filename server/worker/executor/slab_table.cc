#include "server/worker/executor/slab_table.h"

#include "absl/strings/str_cat.h"

namespace weft {

void SlabTable::Add(const to_worker::AddSlab& slab, UniqueFd fd) {
  slabs_.insert_or_assign(slab.id, Slab{slab.place, slab.bytes, std::move(fd)});
}

absl::StatusOr<char*> SlabTable::Resolve(const SlabAddress& address, uint64_t bytes) {
  if (bytes == 0) return nullptr;
  const auto found = slabs_.find(address.slab);
  if (found == slabs_.end() || address.offset + bytes > found->second.bytes) {
    return absl::InternalError(absl::StrCat("the worker has no ", bytes, " bytes at ",
                                            address.offset, " in slab ", Number(address.slab)));
  }
  Slab& slab = found->second;
  if (slab.mapped == nullptr) {
    WEFT_ASSIGN_OR_RETURN(slab.mapped, backend_.Map(slab.fd.get(), slab.place, slab.bytes));
    slab.fd = UniqueFd();
  }
  return slab.mapped.get() + address.offset;
}

}  // namespace weft
