#include "server/daemon/engine/host_array.h"

#include <cstring>

#include "server/daemon/engine/memory.h"

namespace weft {

void HostArray::Read(uint64_t offset, std::span<char> out) const {
  layout_.ForEachStretch(offset, out.size(), [&](uint32_t piece, uint64_t at, uint64_t length) {
    pieces_[piece] ? std::memcpy(out.data(), pieces_[piece]->data() + at, length)
                   : std::memset(out.data(), 0, length);
    out = out.subspan(length);
  });
}

void HostArray::Write(uint64_t offset, std::string_view bytes) {
  layout_.ForEachStretch(offset, bytes.size(), [&](uint32_t piece, uint64_t at, uint64_t length) {
    if (pieces_[piece]) std::memcpy(pieces_[piece]->data() + at, bytes.data(), length);
    bytes.remove_prefix(length);
  });
}

}  // namespace weft
