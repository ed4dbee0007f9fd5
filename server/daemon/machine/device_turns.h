#pragma once

#include <map>
#include <optional>

#include "absl/functional/function_ref.h"
#include "core/schedule/fair_share.h"
#include "server/protocol/turn_page.h"

namespace weft {

// Passes one device's turn among the tenants' workers. It has no lock, no clock and no thread.
class DeviceTurns {
 public:
  using Time = FairShareScheduler::Time;

  // Ids are given in order, so devices that get the same calls give the same ids.
  MemberId Add(Share share);
  void Remove(MemberId id);
  void SetShare(MemberId id, Share share) { scheduler_.SetShare(id, share); }

  // The page and the bell must last until RemoveWorker or Remove.
  void Admit(MemberId id, TurnPage& page, int bell, Time now);
  void RemoveWorker(MemberId id, Time now);

  Time Used(MemberId id, Time now);
  bool Waits(MemberId id) const;
  void Announce(MemberId id, Time now);
  int RivalsOf(MemberId id, Time now) const;

  // Returns when to call it again even if no bell rings.
  std::optional<Time> Arbitrate(Time now);
  // Until this time, the turn is likely to change hands at short notice.
  Time alert_until() const { return alert_until_; }

 private:
  struct WorkerTurn {
    // Returns the device time that the worker reports, within the bounds that weftd knows.
    Time Used(Time now, Time charged) const;

    TurnPage* page = nullptr;
    int bell = -1;
    Time admitted{};
    Time charged_before{};
    TurnPage::State told = TurnPage::State::kNone;
  };
  struct Account {
    std::optional<WorkerTurn> worker;
    Time used_by_earlier_workers{};
    Time used{};  // It never falls.
    Time expected_until{};
  };

  void ForEachWorker(absl::FunctionRef<void(MemberId, WorkerTurn&)> visit);
  void Hear(MemberId id, WorkerTurn& worker, Time now);
  void TakeBackIfUnused(MemberId id, WorkerTurn& worker);
  void Tell(MemberId id, WorkerTurn& worker, Time now);

  FairShareScheduler scheduler_;
  std::map<MemberId, Account> accounts_;
  Time alert_until_{};
};

}  // namespace weft
