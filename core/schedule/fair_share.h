// The fair-share scheduler, which decides whose turn it is on a machine's devices.
//
// The highest class that has work goes first, but leaves a tenth of the time to those below it.
// Within a class, time is shared by weight. Only time that somebody else wanted is charged.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>

namespace weft {

enum class MemberId : uint64_t {};

struct Share {
  static constexpr int kRanks = 3;

  double weight = 1;
  int rank = 0;  // Its class; a higher one goes first.
};

struct FairShareTimes {
  using Time = std::chrono::nanoseconds;

  // The shortest turn among busy equals. Changing tenant costs a GPU about 100 µs.
  Time quantum = std::chrono::milliseconds(12);
  // The turn that lower classes get once a higher one has kept them waiting nine times as long.
  Time relief = std::chrono::milliseconds(5);
  // How long a recalled holder may take before the next starts beside it.
  Time grace = std::chrono::milliseconds(20);
  Time grace_for_higher_class = std::chrono::microseconds(600);
  // How long a holder's work may run between chances to give way.
  Time fine_slice = std::chrono::microseconds(150);
  Time coarse_slice = std::chrono::milliseconds(2);
  // A member that has been idle for this long is no longer expected back.
  Time memory = std::chrono::seconds(5);
  Time tick = std::chrono::milliseconds(1);
};

// The scheduler has no clock and no lock. Its owner calls AdvanceTo, then reports what has
// happened, and then calls Decide.
class FairShareScheduler {
 public:
  using Time = FairShareTimes::Time;

  enum class Standing : uint8_t {
    kIdle,
    kWaiting,
    kHolding,
    kRecalled,     // It has been asked to give the turn back.
    kOverrunning,  // It kept the turn too long. It is still charged, but not waited for.
  };

  explicit FairShareScheduler(const FairShareTimes& times = {}) : times_(times) {}

  MemberId Add(Share share);
  void SetShare(MemberId id, Share share);
  void Remove(MemberId id) { members_.erase(id); }

  void AdvanceTo(Time now);
  // Reports that an idle member has work, or that the holder has given the turn back and has more.
  void Ask(MemberId id);
  // Reports that the member has had no work since `since`, and gives up its turn if it has one.
  void Leave(MemberId id, Time since);
  // Updates the standings. Returns when to call it again even if nothing happens.
  std::optional<Time> Decide();

  Standing StandingOf(MemberId id) const { return members_.at(id).standing; }
  Time Charged(MemberId id) const { return members_.at(id).charged; }
  // Whether any other member has work.
  bool IsContested(MemberId id) const;
  // How long the member's work may run between chances to give way. Zero means no limit.
  Time SliceFor(MemberId id) const;

 private:
  struct Member {
    Share share;
    Standing standing = Standing::kIdle;
    std::optional<Time> since;  // When it took its standing; none if it has never had work.
    double progress = 0;        // Nanoseconds charged, over weight.
    bool back_from_idle = false;
    Time charged{};
  };

  struct Class {
    double floor = 0;  // The least progress of its members with work; it never falls.
    Time owed{};       // To lower classes.
    bool stands_back = false;
  };

  void Become(Member& member, Standing standing);
  void SettleWithLowerClasses(const Member& holder, Time elapsed);
  Member* Holder();
  Member* FirstWaiting(int rank);
  std::optional<int> RankToServe() const;
  bool ShouldRecall(const Member& holder, const Member& next) const;
  bool IsExpectedBack(const Member& member) const;

  FairShareTimes times_;
  Time now_{};
  std::map<MemberId, Member> members_;
  std::array<Class, Share::kRanks> classes_;
  uint64_t added_ = 0;
};

}  // namespace weft
