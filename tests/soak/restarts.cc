// Stops and kills daemons under stewards, and has those check each next one.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <deque>
#include <future>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/soak/clients.h"
#include "tests/soak/lab.h"
#include "tests/soak/steward.h"
#include "tests/soak/trials.h"

namespace weft::test {
namespace {

constexpr absl::Duration kPatience = absl::Minutes(1);

class Restarter {
 public:
  Restarter(const SoakFlags& flags, Report& report)
      : report_(report),
        lab_(flags, std::vector<std::string>(flags.tenants), /*keeps_state=*/true),
        dice_(flags.seed) {
    lab_.WarmUp([&](int tenant) { WarmKernelCache(flags.seed, tenant, lab_.connection(tenant)); });
    for (int tenant = 0; tenant < flags.tenants; ++tenant)
      stewards_.emplace_back(flags.seed, tenant, lab_.devices()).Step(lab_.connection(tenant));
  }

  void Run(int64_t restarts) {
    std::string fault;
    try {
      RestartAndCheck(restarts);
    } catch (const std::runtime_error& error) {
      fault = error.what();
    }
    for (const Steward& steward : stewards_) steward.AddTo(report_);
    report_.Judge("each daemon has what the last one acknowledged, and no answer is wrong",
                  fault.empty(), fault);
    if (!fault.empty()) return;
    report_.Judge("some jobs outlast a daemon",
                  report_.figures["jobs that the next daemon took up"] > 0);
    lab_.Close(std::vector<WorkerKills>(stewards_.size()), report_);
  }

 private:
  void RestartAndCheck(int64_t restarts) {
    for (int64_t number = 0; number < restarts; ++number) {
      const Steward::Ending ending = LoadAndEnd(number);
      lab_.StartAgain();
      ++report_.figures["restarts"];
      for (int tenant = 0; tenant < std::ssize(stewards_); ++tenant)
        stewards_[tenant].Recover(lab_.connection(tenant), ending);
    }
    for (int tenant = 0; tenant < std::ssize(stewards_); ++tenant) {
      while (stewards_[tenant].has_job()) stewards_[tenant].Step(lab_.connection(tenant));
    }
  }

  void Load(int tenant) {
    try {
      while (true) stewards_[tenant].Step(lab_.connection(tenant));
    } catch (const DaemonGone&) {
      if (!ending_) throw;
    }
  }

  // Of six daemons three are killed, one is stopped, and two are killed as they stop.
  Steward::Ending LoadAndEnd(int64_t number) {
    ending_ = false;
    std::vector<std::future<void>> loads;
    loads.reserve(stewards_.size());
    for (int tenant = 0; tenant < std::ssize(stewards_); ++tenant)
      loads.push_back(std::async(std::launch::async, [this, tenant] { Load(tenant); }));
    absl::SleepFor(absl::Milliseconds(dice_.Between(20, 400)));
    const bool stops = number % 2 == 0;
    // A stop is aimed at what it has to suspend or break off.
    const Deed deed = stops
                          ? dice_.Among({Deed::kSuspend, Deed::kResume, Deed::kWatch, Deed::kLoan})
                          : static_cast<Deed>(number / 2 % std::size(kDeedNames));
    const bool came = AwaitDeed(deed, loads);
    const std::string jobs = came ? "" : lab_.DescribeUnfinishedJobs();
    ending_ = true;
    const Steward::Ending ending =
        stops ? Stop(dice_.Among({SIGTERM, SIGINT}), /*kills=*/number % 6 != 0) : Kill();
    for (std::future<void>& load : loads) load.get();
    if (!came) throw std::runtime_error("the stewards hang" + jobs);
    for (const Steward& steward : stewards_) {
      if (const std::optional<Deed> doing = steward.doing(); doing && !stops)
        ++report_.figures[absl::StrCat("kills during ", kDeedNames[static_cast<size_t>(*doing)])];
    }
    return ending;
  }

  // Gives up if a steward meets a fault.
  bool AwaitDeed(Deed deed, const std::vector<std::future<void>>& loads) const {
    const auto has_ended = [](const std::future<void>& load) {
      return load.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    };
    const absl::Time deadline = absl::Now() + kPatience;
    while (!std::ranges::contains(stewards_, std::optional(deed), &Steward::doing)) {
      if (absl::Now() > deadline || std::ranges::any_of(loads, has_ended)) return false;
      absl::SleepFor(absl::Microseconds(200));
    }
    return true;
  }

  Steward::Ending Kill() {
    absl::SleepFor(absl::Microseconds(dice_.Between(0, 1 << dice_.Between(6, 12))));
    kill(lab_.pid(), SIGKILL);
    CheckExit(lab_.AwaitExit(), 128 + SIGKILL);
    return {.killed = true};
  }

  Steward::Ending Stop(int signal, bool kills) {
    const absl::Time began = absl::Now();
    absl::Duration& usual = stop_times_[signal];
    kill(lab_.pid(), signal);
    if (kills) {
      absl::SleepFor(usual * dice_.Between(0, 100) / 100);
      kill(lab_.pid(), SIGKILL);
    }
    const int code = lab_.AwaitExit();
    const bool killed = kills && code == 128 + SIGKILL;
    ++report_.figures[killed ? "kills during a stop" : "stops"];
    if (!killed) CheckExit(code, 0);
    if (!kills) usual = absl::Now() - began;
    return {.stopped = true, .killed = killed};
  }

  static void CheckExit(int code, int expected) {
    if (code != expected) throw std::runtime_error(absl::StrCat("weftd exits with ", code));
  }

  Report& report_;
  Lab lab_;
  Dice dice_;
  std::deque<Steward> stewards_;
  std::atomic<bool> ending_ = false;
  // As each last took.
  std::map<int, absl::Duration> stop_times_ = {{SIGTERM, absl::Milliseconds(60)},
                                               {SIGINT, absl::Milliseconds(20)}};
};

}  // namespace

void Restart(const SoakFlags& flags, Report& report) {
  Restarter(flags, report).Run(flags.restarts);
}

}  // namespace weft::test
