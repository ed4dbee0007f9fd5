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
  // Nothing has changed or claimed its data in a way that its next run would have to know.
  bool intact() const { return intact_; }
  void Disturb() { intact_ = false; }

  // What its next run must come after.
  std::vector<Ticket> Predecessors(IsUnfinished unfinished) const;
  void AddRun(Ticket ticket, IsUnfinished unfinished);

 private:
  friend class AbandonedClaims;
  friend class ClaimHistory;

  bool intact_ = true;
  bool exclusive_ = false;
  std::vector<Ticket> after_;  // Of its first run.
  std::vector<Ticket> runs_;
};

// Claims with a run that will never finish. Whoever would have waited for it must wait for the runs
// before it instead, and if those are abandoned in their turn, for the runs before them.
class AbandonedClaims {
 public:
  // `claims` are those of the runs that are `gone`, and `survivors` the unfinished runs that those
  // came after.
  void Abandon(const std::vector<std::shared_ptr<Claim>>& claims,
               absl::FunctionRef<bool(Ticket)> gone, const std::vector<Ticket>& survivors,
               IsUnfinished unfinished);

 private:
  std::vector<std::weak_ptr<Claim>> claims_;  // Those that stand for a survivor.
};

// The latest claims on one array.
class ClaimHistory {
 public:
  // Appends the unfinished runs that a new use must come after.
  void AppendConflicts(bool exclusive, IsUnfinished unfinished, std::vector<Ticket>& tickets) const;
  bool IsIdle(IsUnfinished unfinished) const;

  void Add(const std::shared_ptr<Claim>& claim, bool exclusive, IsUnfinished unfinished);
  // The array has changed while it was idle.
  void Disturb();
  // The next run of each claim has to look at the array again, which may be in use.
  void Unsettle();

 private:
  std::shared_ptr<Claim> writer_;
  std::vector<std::shared_ptr<Claim>> readers_;  // Since the writer.
};

}  // namespace weft
