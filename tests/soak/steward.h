// A client that uploads, saves, restores and borrows its named data, and runs and suspends detached
// jobs on it. It knows what any later daemon may have of both, by docs/admins/state-format.md.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "client/transport/connection.h"
#include "tests/random/player.h"
#include "tests/soak/report.h"
#include "tests/soak/steward_jobs.h"

namespace weft::test {

struct DaemonGone : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class Deed : uint8_t { kUpload, kLoan, kSave, kRestore, kSubmit, kSuspend, kResume, kWatch };
constexpr std::string_view kDeedNames[] = {"an upload",    "a loan",    "a save",   "a restore",
                                           "a submission", "a suspend", "a resume", "a job's run"};

// It needs a tenant to itself. At a fault its methods throw.
class Steward {
 public:
  struct Ending {
    bool stopped = false;  // The daemon had begun to stop.
    bool killed = false;
  };

  Steward(uint64_t seed, int tenant, int devices);

  // Throws DaemonGone if the daemon ends meanwhile, or is stopping.
  void Step(client::Connection& connection);
  // Checks what the next daemon has.
  void Recover(client::Connection& connection, Ending ending);

  bool has_job() const { return run_.has_value(); }
  void AddTo(Report& report) const;
  // These two are for any thread.
  std::optional<Deed> doing() const { return doing_; }
  int64_t jobs() const { return jobs_; }

 private:
  // One state that a name may be in.
  struct State {
    std::optional<std::string> value;  // Nothing if it is failed.
    std::string saved;
    bool changed = false;
  };
  struct Run {
    StewardJob job;
    std::string key;
    uint64_t id = 0;
    std::optional<bool> suspended = false;  // Nothing while a call is to change that.
    bool signalled = false;
    uint64_t sequence = 0;
    client::JobGatherer events;
  };

  void Create();
  void Change(const std::string& name, Deed deed, State next,
              absl::FunctionRef<absl::Status()> call);
  void Upload(const Variable& data);
  void Borrow(const Variable& data);
  std::optional<std::string> Read(const std::string& name);
  void Settle(const std::string& name);

  void StartJob();
  void Submit();
  void Suspend();
  void Resume();
  void Watch();
  void RecoverJob(Ending ending);

  Dice dice_;
  const Dialect dialect_;
  const Limits limits_;
  client::Connection* connection_ = nullptr;
  std::vector<Variable> stored_;
  std::map<std::string, std::vector<State>> states_;
  std::optional<Run> run_;
  std::atomic<std::optional<Deed>> doing_;
  std::atomic<int64_t> jobs_ = 0;
  Tally tally_;
};

}  // namespace weft::test
