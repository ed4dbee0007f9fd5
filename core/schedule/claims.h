// Orders jobs that touch the same data.
#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/schedule/ticket.h"

namespace weft {

using IsUnfinished = absl::FunctionRef<bool(Ticket)>;

// A set of data, and the runs that have used exactly that set one after another. While it is
// intact, one more run can join it without looking at the data.
class Claim {
 public:
  // True if nothing has changed or claimed the data in a way that affects the next run.
  bool intact() const { return intact_; }
  void Disturb() { intact_ = false; }

  // The unfinished runs that the claim's next run must wait for.
  std::vector<Ticket> Predecessors(IsUnfinished unfinished) const;
  void AddRun(Ticket ticket, IsUnfinished unfinished);

 private:
  friend class AbandonedClaims;
  friend class ClaimHistory;

  bool intact_ = true;
  bool exclusive_ = false;
  std::vector<Ticket> after_;  // What the first run had to wait for.
  std::vector<Ticket> runs_;
};

// Repairs claims that have a run that will never finish. A job that would have waited for that run
// waits for the run's predecessors instead, and for theirs if they are abandoned too.
class AbandonedClaims {
 public:
  // `gone` tells the abandoned runs, `claims` are their claims, and `survivors` are the unfinished
  // runs that they waited for.
  void Abandon(const std::vector<std::shared_ptr<Claim>>& claims,
               absl::FunctionRef<bool(Ticket)> gone, const std::vector<Ticket>& survivors,
               IsUnfinished unfinished);

 private:
  std::vector<std::weak_ptr<Claim>> claims_;  // The claims that still have a survivor.
};

// The latest claims on one array.
class ClaimHistory {
 public:
  // Appends the unfinished runs that a new use must come after.
  void AppendConflicts(bool exclusive, IsUnfinished unfinished, std::vector<Ticket>& tickets) const;
  bool IsIdle(IsUnfinished unfinished) const;

  void Add(const std::shared_ptr<Claim>& claim, bool exclusive, IsUnfinished unfinished);
  // Call this when the array has changed while it was idle. It unsettles and forgets all claims.
  void Disturb();
  // Makes the next run of each claim look at the array again. The array may be in use.
  void Unsettle();

 private:
  std::shared_ptr<Claim> writer_;
  std::vector<std::shared_ptr<Claim>> readers_;  // Since the writer.
};

}  // namespace weft
