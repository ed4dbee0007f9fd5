#include "server/compiler/rewrite/read_only.h"

#include <algorithm>

#include "server/compiler/analysis/provenance.h"

namespace weft::ptx {

void MarkReadOnlyLoads(Function& entry, const ReadOnlyRequest& request) {
  const Provenance provenance(entry);
  entry.ForEachInstruction([&](Instruction& load) {
    if (load.opcode != "ld" || load.modifiers[0] != "global" || load.Has("nc") || load.Has("cv"))
      return;
    const Provenance::Words words = provenance.Of(load.operands[1]).words;
    const auto has_any = [&](const std::vector<uint32_t>& arrays) {
      return std::ranges::find_first_of(words, arrays) != words.end();
    };
    if (has_any(request.read_only) && !has_any(request.written))
      load.modifiers.insert(load.modifiers.begin() + 1, "nc");
  });
}

}  // namespace weft::ptx
