// Starts, kills and watches the soak's clients.
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <exception>
#include <iostream>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "tests/soak/clients.h"
#include "tests/soak/lab.h"
#include "tests/soak/steward.h"
#include "tests/soak/trials.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

constexpr absl::Duration kLongestScenario = absl::Minutes(5);
// A tenant's caches of programs and plans are full by then.
constexpr int64_t kScenariosToWarm = 40;
// The daemon's history of detached jobs is full by then.
constexpr int64_t kDetachedJobsToWarm = 1000;
constexpr size_t kMostFaults = 5;

// Something that is done now and then, and on a slow machine less often, so that work gets done.
class Beat {
 public:
  explicit Beat(absl::Duration pause, int64_t scenarios = 0)
      : pause_(pause), scenarios_(scenarios) {}

  bool IsDue(int64_t scenarios_done) {
    if (absl::Now() < last_ + pause_ || scenarios_done < done_ + scenarios_) return false;
    last_ = absl::Now();
    done_ = scenarios_done;
    return true;
  }

 private:
  const absl::Duration pause_;
  const int64_t scenarios_;
  absl::Time last_ = absl::Now();
  int64_t done_ = 0;
};

bool HasEnded(const Program& process) {
  siginfo_t end = {};
  waitid(P_PID, process.pid(), &end, WEXITED | WNOHANG | WNOWAIT);
  return end.si_pid != 0;
}

// One running job may be a deaf client's, which nobody checks.
void AwaitBusyMoment(client::Connection& connection) {
  const absl::Time deadline = absl::Now() + absl::Milliseconds(500);
  while (absl::Now() < deadline) {
    const v1::DaemonStatus status = Must(connection.GetStatus());
    if (status.running_jobs() > 0 && status.running_jobs() + status.queued_jobs() > 1) return;
    absl::SleepFor(absl::Milliseconds(2));
  }
}

std::vector<std::string> TenantConfigs(int count) {
  std::vector<std::string> configs;
  configs.reserve(count + 1);
  for (int tenant = 0; tenant < count; ++tenant) {
    configs.push_back(
        absl::StrCat("weight: ", 1 + tenant % 3,
                     HasSmallQuota(tenant) ? ", quotas: {device_memory: 32KiB}" : ""));
  }
  configs.emplace_back();  // The steward's.
  return configs;
}

SoakFlags ShortOfMemory(SoakFlags flags) {
  if (flags.device_memory.empty())
    flags.device_memory = absl::StrCat(12 * std::max(flags.clients, 8), "KiB");
  return flags;
}

class Overseer {
 public:
  Overseer(const SoakFlags& flags, Report& report)
      : report_(report),
        lab_(ShortOfMemory(flags), TenantConfigs(flags.tenants), /*keeps_state=*/true),
        board_(MapBoard(lab_.directory() / "board")),
        dice_(flags.seed),
        steward_(flags.seed, flags.tenants, lab_.devices()),
        clients_(flags.clients) {
    lab_.address().copy(board_.address.data(), board_.address.size() - 1);
    board_.seed = flags.seed;
    board_.devices = lab_.devices();
    board_.tenant_count = flags.tenants;
    for (int tenant = 0; tenant < flags.tenants; ++tenant) {
      Board::Text& token = board_.tenants[tenant].token;
      lab_.token(tenant).copy(token.data(), token.size() - 1);
      (LosesWorkers(tenant) ? victims_ : spared_).push_back(tenant);
    }
  }

  void Run(absl::Duration length) {
    const absl::Time launched = absl::Now();
    lab_.WarmUp([&](int tenant) { WarmKernelCache(board_.seed, tenant, lab_.connection(tenant)); });
    began_ = absl::Now();
    report_.figures["seconds of warm-up"] = std::round(absl::ToDoubleSeconds(began_ - launched));
    for (int client = 0; client < std::ssize(clients_); ++client) Start(client);
    std::jthread steward([this](const std::stop_token& stop) { RunSteward(stop); });
    // However slow the machine, it goes on until a worker has been killed.
    while ((absl::Now() < began_ + length || !has_killed_worker_) && faults_.size() < kMostFaults) {
      Disturb();
      Tend();
    }
    board_.stopping = true;
    while (std::ranges::any_of(clients_, [](const Client& client) { return !!client.process; }))
      Tend();
    steward.request_stop();
    steward.join();
    if (!steward_fault_.empty()) faults_.push_back(steward_fault_);
    Judge();
    lab_.Close(board_.kills, report_);
  }

 private:
  struct Client {
    std::unique_ptr<Program> process;
    absl::Time doom = absl::InfiniteFuture();
  };

  std::span<const Board::Tenant> tenants() const {
    return std::span(board_.tenants).first(board_.tenant_count);
  }

  int64_t ScenariosDone() const {
    int64_t done = 0;
    for (const Board::Tenant& tenant : tenants()) done += tenant.scenarios;
    return done;
  }

  void RunSteward(const std::stop_token& stop) {
    try {
      while (!stop.stop_requested() || steward_.has_job())
        steward_.Step(lab_.connection(board_.tenant_count));
    } catch (const std::exception& fault) {
      std::cerr << "the steward: " << fault.what() << "\n";
      steward_fault_ = fault.what();
    }
  }

  void Start(int number) {
    board_.heartbeats[number] = absl::GetCurrentTimeNanos();
    const std::vector<std::string> arguments = {"--board", lab_.directory() / "board", "--client",
                                                absl::StrCat(number)};
    clients_[number] = {std::make_unique<Program>("/proc/self/exe", arguments)};
    if (IsDeaf(number))
      clients_[number].doom = absl::Now() + absl::Milliseconds(dice_.Between(2'000, 12'000));
  }

  void Disturb() {
    const int64_t done = ScenariosDone();
    if (client_kills_.IsDue(done)) dice_.Among(clients_).doom = absl::Now();
    if (worker_kills_.IsDue(done)) {
      const int tenant = dice_.Among(victims_);
      client::Connection& connection = lab_.connection(tenant);
      has_killed_worker_ |=
          KillWorker(connection, board_.kills[tenant], [&] { AwaitBusyMoment(connection); });
    }
    if (samples_.IsDue(done)) {
      const auto is_warm = [](const Board::Tenant& one) {
        return one.scenarios >= kScenariosToWarm;
      };
      if (std::ranges::all_of(tenants(), is_warm) && steward_.jobs() >= kDetachedJobsToWarm)
        lab_.gauges().MarkWarm();
      lab_.Sample(spared_);
      report_.series["scenarios"].push_back(static_cast<double>(done));
    }
    if (progress_.IsDue(done)) {
      std::cerr << absl::StrFormat("%5.0f s: %d scenarios, %d faults\n",
                                   absl::ToDoubleSeconds(absl::Now() - began_), done,
                                   faults_.size());
    }
  }

  // Replaces the clients that have ended, are doomed or hang.
  void Tend() {
    absl::SleepFor(absl::Milliseconds(50));
    for (int number = 0; number < std::ssize(clients_); ++number) {
      Client& client = clients_[number];
      if (!client.process) continue;
      const bool hangs =
          absl::Now() > absl::FromUnixNanos(board_.heartbeats[number]) + kLongestScenario;
      if (hangs) NoteFault(number, "it hangs" + lab_.DescribeUnfinishedJobs());
      const bool kills = hangs || absl::Now() > client.doom || (board_.stopping && IsDeaf(number));
      if (!kills && !HasEnded(*client.process)) continue;
      if (kills) kill(client.process->pid(), SIGKILL);
      const ProgramResult result = std::exchange(client.process, nullptr)->Wait();
      AddPrinted(result.out, record_);
      if (kills && result.exit_code == 128 + SIGKILL && result.err.empty()) {
        ++record_.tally[IsDeaf(number) ? "clients that never read" : "clients killed"];
      } else if (result.exit_code != 0) {
        NoteFault(number, absl::StrCat(result.err, "\nexit code ", result.exit_code));
      }
      if (!board_.stopping) Start(number);
    }
  }

  void NoteFault(int client, const std::string& text) {
    std::cerr << "client " << client << ": " << text << "\n";
    faults_.push_back(text.substr(0, text.find('\n')));
  }

  void Judge() {
    const double seconds = absl::ToDoubleSeconds(absl::Now() - began_);
    const auto programs = static_cast<double>(record_.programs.size());
    for (const auto& [name, count] : record_.tally)
      report_.figures[name] = static_cast<double>(count);
    steward_.AddTo(report_);
    report_.figures["seconds"] = std::round(seconds);
    report_.figures["distinct programs equal to the interpreter"] = programs;
    report_.figures["distinct programs a second"] = std::round(10 * programs / seconds) / 10;
    report_.Judge("no answer is wrong, nothing hangs, and no job fails without cause",
                  faults_.empty(), absl::StrJoin(faults_, "; "));
    Tally& tally = record_.tally;
    report_.Judge("most jobs succeed",
                  tally["SUCCEEDED"] > tally["REFUSED"] + tally["FAILED"] + tally["CANCELLED"]);
    report_.Judge("memory is oversubscribed", tally["evicted"] > 0);
  }

  Report& report_;
  Lab lab_;
  Board& board_;
  Dice dice_;
  Steward steward_;
  std::string steward_fault_;
  std::vector<int> victims_;
  std::vector<int> spared_;
  std::vector<Client> clients_;
  absl::Time began_;
  Beat client_kills_{absl::Milliseconds(300), /*scenarios=*/4};
  Beat worker_kills_{absl::Seconds(5), /*scenarios=*/8};
  Beat samples_{absl::Seconds(1)};
  Beat progress_{absl::Seconds(30)};
  bool has_killed_worker_ = false;
  Record record_;
  std::vector<std::string> faults_;
};

}  // namespace

void Soak(const SoakFlags& flags, Report& report) {
  Overseer(flags, report).Run(absl::Minutes(flags.minutes));
}

}  // namespace weft::test
