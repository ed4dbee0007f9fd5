#include "base/npy_header.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft {

std::string NpyHeader(ElementFormat format, std::span<const int64_t> shape, NpySpelling spelling) {
  constexpr size_t kAlignment = 64;
  const bool compact = spelling == NpySpelling::kCompact;
  const bool final_comma = compact ? !shape.empty() : shape.size() == 1;
  std::string text = absl::StrCat(
      "{'descr': '", format.kind == 'V' || format.bytes == 1 ? "|" : "<",
      std::string(1, format.kind), format.bytes, "', 'fortran_order': False, 'shape': (",
      absl::StrJoin(shape, compact ? "," : ", "), final_comma ? "," : "", compact ? ")}" : "), }");
  text.append(kAlignment - 1 - (kNpyMagic.size() + 4 + text.size()) % kAlignment, ' ');
  text += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(text.size()),
                                          static_cast<char>(text.size() >> 8)};
  return absl::StrCat(kNpyMagic, version_and_length, text);
}

}  // namespace weft
