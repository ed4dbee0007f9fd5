// Lets a worker say what crashed, when a tenant's code does so on one of its other threads.
#pragma once

#include <atomic>
#include <string>

#include "absl/status/statusor.h"
#include "core/plan/plan.h"

namespace weft::cpu {

// Returns a descriptor that becomes readable at a crash. The process then has a moment to live.
absl::StatusOr<int> WatchForCrashes();
std::string DescribeCrash();

// Makes a task a suspect, for as long as it lives.
class Suspect {
 public:
  explicit Suspect(const Label* task);
  Suspect(const Suspect&) = delete;
  Suspect& operator=(const Suspect&) = delete;
  ~Suspect();

 private:
  std::atomic<const Label*>* slot_ = nullptr;
};

}  // namespace weft::cpu
