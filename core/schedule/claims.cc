#include "core/schedule/claims.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

namespace weft {

std::vector<Ticket> Claim::Predecessors(IsUnfinished unfinished) const {
  std::vector<Ticket> tickets;
  std::ranges::copy_if(exclusive_ && !runs_.empty() ? runs_ : after_, std::back_inserter(tickets),
                       unfinished);
  return tickets;
}

void Claim::AddRun(Ticket ticket, IsUnfinished unfinished) {
  if (exclusive_) runs_.clear();
  if (runs_.size() == runs_.capacity())
    std::erase_if(runs_, [&](Ticket run) { return !unfinished(run); });
  runs_.push_back(ticket);
}

void AbandonedClaims::Abandon(const std::vector<std::shared_ptr<Claim>>& claims,
                              absl::FunctionRef<bool(Ticket)> gone,
                              const std::vector<Ticket>& survivors, IsUnfinished unfinished) {
  std::set<std::shared_ptr<Claim>> all(claims.begin(), claims.end());
  for (const std::weak_ptr<Claim>& earlier : std::exchange(claims_, {})) {
    if (std::shared_ptr<Claim> claim = earlier.lock()) all.insert(std::move(claim));
  }
  for (const std::shared_ptr<Claim>& claim : all) {
    std::vector<Ticket>& runs = claim->runs_;
    if (std::ranges::contains(claims, claim) || std::ranges::any_of(runs, gone)) {
      claim->intact_ = false;
      std::erase_if(runs, [&](Ticket run) {
        return gone(run) || !unfinished(run) || std::ranges::contains(survivors, run);
      });
      runs.insert(runs.end(), survivors.begin(), survivors.end());
    }
    if (std::ranges::any_of(runs, unfinished)) claims_.push_back(claim);
  }
}

void ClaimHistory::AppendConflicts(bool exclusive, IsUnfinished unfinished,
                                   std::vector<Ticket>& tickets) const {
  const auto append = [&](const Claim& claim) {
    for (const Ticket run : claim.runs_) {
      if (unfinished(run) && !std::ranges::contains(tickets, run)) tickets.push_back(run);
    }
  };
  if (writer_) append(*writer_);
  if (!exclusive) return;
  for (const std::shared_ptr<Claim>& reader : readers_) append(*reader);
}

bool ClaimHistory::IsIdle(IsUnfinished unfinished) const {
  std::vector<Ticket> users;
  AppendConflicts(/*exclusive=*/true, unfinished, users);
  return users.empty();
}

void ClaimHistory::Add(const std::shared_ptr<Claim>& claim, bool exclusive,
                       IsUnfinished unfinished) {
  AppendConflicts(exclusive, unfinished, claim->after_);
  if (exclusive) {
    Disturb();
    writer_ = claim;
    claim->exclusive_ = true;
    return;
  }
  if (writer_) writer_->Disturb();
  if (readers_.size() == readers_.capacity()) {
    std::erase_if(readers_, [&](const std::shared_ptr<Claim>& reader) {
      const bool can_run_again =
          reader->intact_ && reader.use_count() > 1 && readers_.size() < 1024;
      if (can_run_again || std::ranges::any_of(reader->runs_, unfinished)) return false;
      reader->Disturb();
      return true;
    });
  }
  readers_.push_back(claim);
}

void ClaimHistory::Unsettle() {
  if (writer_) writer_->Disturb();
  for (const std::shared_ptr<Claim>& reader : readers_) reader->Disturb();
}

void ClaimHistory::Disturb() {
  Unsettle();
  writer_.reset();
  readers_.clear();
}

}  // namespace weft
