#pragma once

#include <chrono>

#include "absl/status/status.h"
#include "base/mapping.h"
#include "base/unique_fd.h"
#include "server/protocol/turn_page.h"

namespace weft {

// A worker's side of the TurnPage protocol. A worker that has no page always has the turn.
class Turn {
 public:
  absl::Status SetPage(int fd);
  void SetBell(UniqueFd bell) { bell_ = std::move(bell); }

  // Readable when the turn may have changed; -1 if there is no bell.
  int bell_fd() const { return bell_.get(); }
  void AnswerBell();

  // Returns true if work may be queued now. Otherwise it asks weftd for the turn.
  bool Take();
  // Call this whenever nothing is running. Returns true if it gave the turn back.
  bool Rest(bool has_more);

  bool recalled() const { return page_ != nullptr && page_->state == TurnPage::State::kRecalled; }
  // How long work may run between chances to yield; zero means no limit.
  std::chrono::nanoseconds slice() const {
    return std::chrono::nanoseconds(page_ != nullptr ? page_->slice.load() : 0);
  }

 private:
  void StopClock();

  Mapping mapping_;
  TurnPage* page_ = nullptr;
  UniqueFd bell_;
  bool used_ = false;  // Whether anything has been queued in this turn.
};

}  // namespace weft
