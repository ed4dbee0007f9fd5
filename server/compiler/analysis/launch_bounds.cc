#include "server/compiler/analysis/launch_bounds.h"

#include <algorithm>

#include "absl/strings/numbers.h"

namespace weft::ptx {
namespace {

constexpr uint32_t kMaxBlockThreads = 1024;

}  // namespace

uint32_t MaxThreadsOf(const Function& entry) {
  const Directive* bounds = entry.Find("reqntid");
  if (bounds == nullptr) bounds = entry.Find("maxntid");
  if (bounds == nullptr) return kMaxBlockThreads;
  uint64_t threads = 1;
  for (const std::string& argument : bounds->arguments) {
    uint32_t extent = 0;
    threads = absl::SimpleAtoi(argument, &extent)
                  ? std::min<uint64_t>(threads * extent, kMaxBlockThreads)
                  : 0;
  }
  return threads;
}

std::optional<Dim3> RequiredBlockOf(const Function& entry) {
  const Directive* required = entry.Find("reqntid");
  if (required == nullptr) return std::nullopt;
  uint32_t extents[] = {1, 1, 1};
  for (size_t at = 0; at < std::min(required->arguments.size(), std::size(extents)); ++at) {
    if (!absl::SimpleAtoi(required->arguments[at], &extents[at])) extents[at] = 0;
  }
  return Dim3{extents[0], extents[1], extents[2]};
}

}  // namespace weft::ptx
