#include "core/schedule/fair_share.h"

#include <algorithm>
#include <limits>

namespace weft {
namespace {

using enum FairShareScheduler::Standing;

// A class takes at most this many parts of the time for each part that it leaves to lower classes.
constexpr int kPartsKept = 9;

}  // namespace

MemberId FairShareScheduler::Add(Share share) {
  const MemberId id{++added_};
  members_[id] = {.share = share, .progress = classes_.at(share.rank).floor};
  return id;
}

void FairShareScheduler::SetShare(MemberId id, Share share) {
  Member& member = members_.at(id);
  if (member.share.weight == share.weight && member.share.rank == share.rank) return;
  member.share = share;
  member.progress = classes_.at(share.rank).floor;
}

void FairShareScheduler::AdvanceTo(Time now) {
  const Time elapsed = now - now_;
  now_ = now;
  std::array<double, Share::kRanks> least{};
  least.fill(std::numeric_limits<double>::max());
  for (auto& [id, member] : members_) {
    if (member.standing == kIdle) continue;
    if (member.standing != kWaiting && IsContested(id)) {
      member.charged += elapsed;
      member.progress += static_cast<double>(elapsed.count()) / member.share.weight;
    }
    least[member.share.rank] = std::min(least[member.share.rank], member.progress);
  }
  for (int rank = 0; rank < Share::kRanks; ++rank) {
    if (least[rank] == std::numeric_limits<double>::max()) continue;
    classes_[rank].floor = std::max(classes_[rank].floor, least[rank]);
  }
  if (const Member* holder = Holder()) SettleWithLowerClasses(*holder, elapsed);
}

void FairShareScheduler::SettleWithLowerClasses(const Member& holder, Time elapsed) {
  bool lower_waits = false;
  for (int rank = 0; rank < Share::kRanks; ++rank) {
    Class& group = classes_[rank];
    if (rank < holder.share.rank) {
      lower_waits |= FirstWaiting(rank) != nullptr;
    } else if (rank > holder.share.rank) {
      group.owed = std::max(Time(0), group.owed - elapsed);
    } else if (lower_waits) {
      group.owed += elapsed / kPartsKept;
    }
    group.stands_back = group.owed >= (group.stands_back ? Time(1) : times_.relief);
  }
}

void FairShareScheduler::Ask(MemberId id) {
  Member& member = members_.at(id);
  if (member.standing == kWaiting) return;
  if (member.standing == kIdle) {
    // Idling earns one quantum, so that light work is prompt and nobody can save up.
    const double floor = classes_[member.share.rank].floor;
    const double credit = static_cast<double>(times_.quantum.count()) / member.share.weight;
    member.progress = std::max(member.progress, floor - credit);
    member.back_from_idle = member.progress <= floor;
  }
  Become(member, kWaiting);
}

void FairShareScheduler::Leave(MemberId id, Time since) {
  Member& member = members_.at(id);
  member.standing = kIdle;
  member.since = std::min(since, now_);
}

std::optional<FairShareScheduler::Time> FairShareScheduler::Decide() {
  Member* holder = Holder();
  const std::optional<int> rank = RankToServe();
  Member* next = rank ? FirstWaiting(*rank) : nullptr;
  Time wait = times_.tick;
  if (holder != nullptr && next != nullptr) {
    if (holder->standing == kHolding && ShouldRecall(*holder, *next)) Become(*holder, kRecalled);
    if (holder->standing == kRecalled) {
      const Time grace = *rank > holder->share.rank ? times_.grace_for_higher_class : times_.grace;
      if (const Time left = *holder->since + grace - now_; left > Time(0)) {
        wait = std::min(wait, left);
      } else {
        Become(*holder, kOverrunning);
        holder = nullptr;
      }
    }
  }
  if (holder == nullptr && next != nullptr) {
    Become(*next, kHolding);
    next->back_from_idle = false;
  }

  std::optional<Time> forgotten;
  int working = 0;
  for (const auto& [id, member] : members_) {
    working += member.standing != kIdle;
    if (member.standing != kIdle || !IsExpectedBack(member)) continue;
    forgotten = std::min(forgotten.value_or(Time::max()), *member.since + times_.memory);
  }
  return working > 1 ? now_ + wait : forgotten;
}

bool FairShareScheduler::IsContested(MemberId id) const {
  return std::ranges::any_of(members_, [&](const auto& other) {
    return other.first != id && other.second.standing != kIdle;
  });
}

FairShareScheduler::Time FairShareScheduler::SliceFor(MemberId id) const {
  const int rank = members_.at(id).share.rank;
  Time slice{};
  for (const auto& [other_id, other] : members_) {
    const bool idle = other.standing == kIdle;
    if (other_id == id || (idle && !IsExpectedBack(other))) continue;
    // Such a member may need the turn at any moment. The others wait for a quantum to end.
    if (other.share.rank > rank || (other.share.rank == rank && idle)) return times_.fine_slice;
    slice = times_.coarse_slice;
  }
  return slice;
}

void FairShareScheduler::Become(Member& member, Standing standing) {
  member.standing = standing;
  member.since = now_;
}

FairShareScheduler::Member* FairShareScheduler::Holder() {
  for (auto& [id, member] : members_) {
    if (member.standing == kHolding || member.standing == kRecalled) return &member;
  }
  return nullptr;
}

FairShareScheduler::Member* FairShareScheduler::FirstWaiting(int rank) {
  Member* first = nullptr;
  for (auto& [id, member] : members_) {
    if (member.standing != kWaiting || member.share.rank != rank) continue;
    if (first == nullptr || member.progress < first->progress) first = &member;
  }
  return first;
}

std::optional<int> FairShareScheduler::RankToServe() const {
  std::array<bool, Share::kRanks> has_work{};
  for (const auto& [id, member] : members_) {
    has_work[member.share.rank] |= member.standing == kWaiting || member.standing == kHolding;
  }
  std::optional<int> served;
  for (int rank = 0; rank < Share::kRanks; ++rank) {
    if (has_work[rank] && !(served && classes_[rank].stands_back)) served = rank;
  }
  return served;
}

bool FairShareScheduler::ShouldRecall(const Member& holder, const Member& next) const {
  if (next.share.rank != holder.share.rank) return true;
  return next.progress <= holder.progress &&
         (next.back_from_idle || now_ - *holder.since >= times_.quantum);
}

bool FairShareScheduler::IsExpectedBack(const Member& member) const {
  return member.since && now_ < *member.since + times_.memory;
}

}  // namespace weft
