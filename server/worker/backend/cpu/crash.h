// Lets a worker say what crashed, when a tenant's code does so on one of its other threads.
#pragma once

#include <atomic>
#include <string>

#include "absl/status/statusor.h"
#include "core/plan/plan.h"

namespace weft::cpu {

// Installs signal handlers, and returns a descriptor that becomes readable when a thread other than
// the main one crashes. The process then has two seconds to report DescribeCrash().
absl::StatusOr<int> WatchForCrashes();
std::string DescribeCrash();

// While this object lives, DescribeCrash names the task as a possible cause. `task` may be null.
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
