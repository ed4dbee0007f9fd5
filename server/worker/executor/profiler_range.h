#pragma once

namespace weft {

// An NVTX range, for as long as it lives. It costs next to nothing without a profiler.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name);
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();
};

}  // namespace weft
