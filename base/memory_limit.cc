#include "base/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Fields = std::vector<std::string_view>;

// Version 1 writes "no limit" as a number just under 2^63.
constexpr uint64_t kUnlimited = uint64_t{1} << 62;

// NVRTC and g++ need about this much address space for large headers, though they touch far less.
constexpr uint64_t kLeastCompilerBytes = uint64_t{1} << 30;
constexpr uint64_t kMostCompilerBytes = uint64_t{8} << 30;
constexpr uint64_t kUsualCompilerBytes = 256 << 20;
constexpr uint64_t kMostCompilers = 1024;

std::vector<std::string> LinesOf(const fs::path& file) {
  std::vector<std::string> lines;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

bool NamesMemory(std::string_view controllers) {
  return std::ranges::contains(Fields(absl::StrSplit(controllers, ',')), "memory");
}

// mountinfo writes a space as \040.
fs::path Unescaped(std::string_view field) {
  std::string text;
  return absl::CUnescape(field, &text) ? fs::path(text) : fs::path(field);
}

// This process's cgroup in the hierarchy of version 2, or in that of version 1 for memory.
std::optional<fs::path> OwnCgroup(const fs::path& root, bool version_2) {
  for (const std::string& line : LinesOf(root / "proc/self/cgroup")) {
    const Fields fields = absl::StrSplit(line, absl::MaxSplits(':', 2));  // ID:CONTROLLERS:PATH
    if (fields.size() == 3 && (version_2 ? fields[0] == "0" : NamesMemory(fields[1]))) {
      return fields[2];
    }
  }
  return std::nullopt;
}

uint64_t LimitAt(const fs::path& cgroup) {
  constexpr std::pair<std::string_view, std::string_view> kFilesAndKeys[] = {
      {"memory.max", ""},
      // Past this limit the kernel stalls the processes, since they have no pages that it can drop.
      {"memory.high", ""},
      {"memory.limit_in_bytes", ""},
      // This limit includes those of the ancestors that a container can't see.
      {"memory.stat", "hierarchical_memory_limit "}};
  uint64_t lowest = kUnlimited;
  for (const auto& [file, key] : kFilesAndKeys) {
    for (const std::string& line : LinesOf(cgroup / file)) {
      uint64_t bytes = 0;
      if (line.starts_with(key) && absl::SimpleAtoi(line.substr(key.size()), &bytes)) {
        lowest = std::min(lowest, bytes);
      }
    }
  }
  return lowest;
}

// For a line of mountinfo: ID PARENT DEVICE ROOT POINT OPTIONS [TAG]... - TYPE SOURCE OPTIONS
uint64_t LimitUnderMount(const fs::path& root, std::string_view line) {
  const std::pair<std::string_view, std::string_view> halves = absl::StrSplit(line, " - ");
  const Fields mount = absl::StrSplit(halves.first, ' ');
  const Fields system = absl::StrSplit(halves.second, ' ');
  if (mount.size() < 5 || system.size() < 3) return kUnlimited;
  const bool version_2 = system[0] == "cgroup2";
  if (!version_2 && (system[0] != "cgroup" || !NamesMemory(system[2]))) return kUnlimited;
  const std::optional<fs::path> own = OwnCgroup(root, version_2);
  if (!own) return kUnlimited;

  // A container's mount may show only a subtree.
  const fs::path below = own->lexically_relative(Unescaped(mount[3]));
  if (below.empty() || *below.begin() == "..") return kUnlimited;
  fs::path cgroup = root / Unescaped(mount[4]).relative_path();
  uint64_t lowest = LimitAt(cgroup);
  for (const fs::path& name : below) lowest = std::min(lowest, LimitAt(cgroup /= name));
  return lowest;
}

}  // namespace

std::optional<uint64_t> CgroupMemoryLimit(const fs::path& root) {
  uint64_t lowest = kUnlimited;
  for (const std::string& line : LinesOf(root / "proc/self/mountinfo")) {
    lowest = std::min(lowest, LimitUnderMount(root, line));
  }
  return lowest < kUnlimited ? std::optional(lowest) : std::nullopt;
}

HostMemory HostMemory::Divide(uint64_t physical, std::optional<uint64_t> cgroup_limit) {
  // Five eighths are for data, two for workers, and one for compilers and weftd itself.
  const uint64_t limit = cgroup_limit.value_or(kUnlimited);
  const uint64_t eighth = limit / 8;
  return {.total = std::min(physical, limit),
          .data = std::min(physical, 5 * eighth),
          .cpu_data = std::min(physical, 5 * eighth / 2),
          .workers = std::min(physical, 2 * eighth),
          .compiler = std::clamp(eighth / 2, kLeastCompilerBytes, kMostCompilerBytes),
          .compilers = static_cast<int>(
              std::clamp<uint64_t>(eighth / 2 / kUsualCompilerBytes, 1, kMostCompilers))};
}

const HostMemory& HostMemory::Get() {
  static const HostMemory kMemory =
      Divide(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), CgroupMemoryLimit());
  return kMemory;
}

}  // namespace weft
