#include "core/schedule/claims.h"

#include <algorithm>
#include <iterator>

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

void Claim::Abandon(const std::vector<Ticket>& predecessors) {
  intact_ = false;
  for (const Ticket ticket : predecessors) {
    if (!std::ranges::contains(runs_, ticket)) runs_.push_back(ticket);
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

void ClaimHistory::Disturb() {
  if (writer_) writer_->Disturb();
  for (const std::shared_ptr<Claim>& reader : readers_) reader->Disturb();
  writer_.reset();
  readers_.clear();
}

}  // namespace weft
