#include "core/footprint/known_footprints.h"

#include <algorithm>
#include <span>

namespace weft {

const std::vector<Footprint>& KnownFootprints::Of(const Summary& summary, const Launch& launch) {
  const auto append = [&]<typename T>(const T& value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    key_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  constexpr size_t kMaxKept = 4096;
  const auto [entry, is_first] = arguments_read_.try_emplace(&summary);
  for (size_t at = 0; is_first && at < summary.expressions.size(); ++at) {
    const Expression& expression = summary.expressions[at];
    if (expression.op == Expression::Op::kArgument)
      entry->second.emplace_back(expression.number, expression.bits / 8);
  }
  key_.clear();
  append(&summary);
  append(launch.first);
  append(launch.last);
  for (size_t at = 0; at < launch.sizes.size(); ++at) {
    const Relocation& relocation = launch.arguments.relocations[at];
    append(std::array{launch.sizes[at], int64_t{relocation.at} << 8 | Number(relocation.kind)});
  }
  for (const Bounds& bounds : launch.values) append(bounds);
  if (!launch.is_exact) append(launch.most_extents);
  const std::string_view bytes = launch.arguments.bytes;
  for (const auto& [at, size] : entry->second)
    key_ += bytes.substr(std::min(at, bytes.size()), size);
  if (const auto found = known_.find(key_); found != known_.end()) return found->second;
  if (known_.size() == kMaxKept) known_.clear();
  return known_[key_] = FootprintsOf(summary, launch);
}

}  // namespace weft
