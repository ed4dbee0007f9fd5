#include "tests/soak/steward.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/soak/dialects.h"

namespace weft::test {
namespace {

using client::ByName;

constexpr int kArrays = 6;
// More than a random program has signalled, and has yet to await, of each of its events.
constexpr int kSignalsAfterKill = 16;

void Need(const absl::Status& status) {
  if (absl::IsUnavailable(status)) throw DaemonGone(std::string(status.message()));
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Need(absl::StatusOr<T> value) {
  Need(value.status());
  return *std::move(value);
}

template <typename... Words>
void Expect(bool holds, const Words&... fault) {
  if (!holds) throw std::runtime_error(absl::StrCat(fault...));
}

// Returns what the lent memory had.
std::string Exchange(const client::Loan& loan, const std::string& bytes) {
  void* memory = mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE, MAP_SHARED, loan.slab(), 0);
  Expect(memory != MAP_FAILED, "a loan can't be mapped");
  std::string old(static_cast<char*>(memory), bytes.size());
  bytes.copy(static_cast<char*>(memory), bytes.size());
  munmap(memory, bytes.size());
  return old;
}

}  // namespace

Steward::Steward(uint64_t seed, int tenant, int devices)
    : dice_(seed << 8 | tenant),
      dialect_(DialectOf(seed, tenant)),
      limits_{.devices = devices, .dialect = &dialect_} {
  // The first is one that can be lent.
  stored_.push_back({"s0", Type::kWord, LayoutOf(Type::kWord, {64})});
  while (stored_.size() < kArrays) {
    const int rank = dice_.Among({0, 1, 1, 2, 3});
    stored_.push_back({absl::StrCat("s", stored_.size()), Type::kWord,
                       RandomLayout(dice_, Type::kWord, rank, limits_.piece_bytes)});
  }
}

void Steward::Step(client::Connection& connection) {
  connection_ = &connection;
  if (states_.empty()) {
    Create();
  } else if (!run_) {
    const Variable& data = dice_.Among(stored_);
    const bool can_be_lent = data.layout.tile().empty() && client::TotalBytes(data.layout) > 0;
    if (dice_.OneIn(2)) {
      dice_.OneIn(3) ? Upload(data) : Borrow(can_be_lent ? data : stored_[0]);
    } else {
      StartJob();
    }
  } else if (run_->suspended == true) {
    Resume();
  } else if (dice_.OneIn(2)) {
    Suspend();
  } else if (!run_->signalled) {
    Need(connection.Signal(run_->key));
    run_->signalled = true;
  } else {
    Watch();
  }
  doing_ = std::nullopt;
}

void Steward::Create() {
  for (const Variable& data : stored_) {
    v1::DeclareDataRequest create;
    create.set_name(data.name);
    *create.mutable_layout() = data.layout;
    const std::string bytes = RandomBytes(dice_, data.layout);
    Need(connection_->Upload(create, bytes));
    states_[data.name] = {{bytes, bytes}};
  }
}

void Steward::Change(const std::string& name, Deed deed, State next,
                     absl::FunctionRef<absl::Status()> call) {
  states_[name].push_back(next);
  doing_ = deed;
  Need(call());
  doing_ = std::nullopt;
  states_[name] = {std::move(next)};
}

void Steward::Upload(const Variable& data) {
  const std::string bytes = RandomBytes(dice_, data.layout);
  Change(data.name, Deed::kUpload, {bytes, bytes},
         [&] { return connection_->Upload(ByName(data.name), bytes).status(); });
  ++tally_["uploads"];
}

void Steward::Borrow(const Variable& data) {
  v1::LendDataRequest request;
  *request.mutable_data() = ByName(data.name);
  request.set_place("host");
  request.set_writable(true);
  doing_ = Deed::kLoan;
  std::unique_ptr<client::Loan> loan = Need(connection_->LendData(request));
  const State old = states_[data.name].front();
  const std::string bytes = RandomBytes(dice_, data.layout);
  Expect(Exchange(*loan, bytes) == old.value, "a loan of ", data.name, " has the wrong value");
  if (dice_.OneIn(3)) {
    Change(data.name, Deed::kLoan, {std::nullopt, old.saved, true}, [&] {
      loan = nullptr;
      // A daemon that is stopping leaves the old value.
      const bool is_spared = Read(data.name) && Need(connection_->GetStatus()).draining();
      return is_spared ? absl::UnavailableError("it is stopping") : absl::OkStatus();
    });
    ++tally_["loans broken"];
  } else {
    Change(data.name, Deed::kLoan, {bytes, old.saved, true}, [&] { return loan->End(); });
    ++tally_["loans ended"];
  }
  Settle(data.name);
}

std::optional<std::string> Steward::Read(const std::string& name) {
  absl::StatusOr<client::Array> array = connection_->Download(ByName(name));
  if (array.status().message().contains("is failed")) return std::nullopt;
  return Need(std::move(array)).bytes;
}

// Checks the data and its saved value, and makes them equal.
void Steward::Settle(const std::string& name) {
  const std::optional<std::string> value = Read(name);
  const std::string saved = Need(connection_->Download(ByName(name + "@saved"))).bytes;
  std::vector<State>& states = states_[name];
  std::erase_if(states, [&](const State& state) { return state.value != value; });
  Expect(!states.empty(), name, value ? " has the wrong value" : " is failed without cause");
  std::erase_if(states, [&](const State& state) { return state.saved != saved; });
  Expect(!states.empty(), name, " has the wrong saved value");
  if (std::ranges::none_of(states, &State::changed)) return states.resize(1);
  if (value && dice_.OneIn(2)) {
    Change(name, Deed::kSave, {value, *value},
           [&] { return connection_->SaveData(ByName(name)).status(); });
    ++tally_["saves"];
  } else {
    Change(name, Deed::kRestore, {saved, saved},
           [&] { return connection_->RestoreData(ByName(name)).status(); });
    ++tally_["restores"];
  }
}

void Steward::StartJob() {
  Values values;
  for (const auto& [name, states] : states_) values[name] = states.front().saved;
  const std::string key = absl::StrCat("job", ++jobs_);
  run_.emplace(StewardJob(dice_, limits_, stored_, std::move(values), key), key);
  Submit();
}

// By its key, a second submission only finds the job.
void Steward::Submit() {
  doing_ = Deed::kSubmit;
  const v1::SubmitRequest request = run_->job.request();
  const client::JobResult job = Need(connection_->Submit(request.graph(), request.options()));
  if (job.state == v1::REFUSED) Need(job.status);
  run_->id = job.id;
}

void Steward::Suspend() {
  absl::SleepFor(absl::Microseconds(dice_.Between(0, 1 << dice_.Between(6, 13))));
  doing_ = Deed::kSuspend;
  run_->suspended = std::nullopt;
  const absl::StatusOr<v1::JobInfo> info = connection_->SuspendJob(run_->id);
  if (info.status().message().contains("a module's variables")) {
    run_->suspended = false;
    ++tally_["suspends refused for a module's variables"];
    return;
  }
  run_->suspended = Need(info).state() == v1::SUSPENDED;
  Expect(info->state() == v1::SUSPENDED || info->state() == v1::SUCCEEDED, "suspending job ",
         run_->id, " leaves it ", v1::JobState_Name(info->state()), " ", info->error().message());
  tally_["suspends"] += info->state() == v1::SUSPENDED ? 1 : 0;
}

void Steward::Resume() {
  absl::SleepFor(absl::Microseconds(dice_.Between(0, 5000)));
  doing_ = Deed::kResume;
  run_->suspended = std::nullopt;
  Need(connection_->ResumeJob(run_->id));
  run_->suspended = false;
}

void Steward::Watch() {
  doing_ = Deed::kWatch;
  Run& run = *run_;
  bool in_order = true;
  const auto add = [&](const v1::JobEvent& event) {
    in_order &= event.sequence() == ++run.sequence;
    run.events.Add(event);
  };
  const absl::Status watched = connection_->WatchJob(run.id, add, run.sequence);
  Expect(in_order, "job ", run.id, " repeats or skips an event");
  const v1::JobState state = run.events.result().state;
  if (state == v1::JOB_STATE_UNSPECIFIED || state == v1::QUEUED) Need(watched);
  const absl::Status right = run.job.Check(run.events.result());
  Expect(right.ok(), "job ", run.id, ": ", right.message());
  for (const auto& [name, bytes] : run.job.After()) states_[name] = {{bytes, bytes}};
  run_.reset();
  doing_ = std::nullopt;
  ++tally_["detached jobs equal to the interpreter"];
  for (const Variable& data : stored_) Settle(data.name);
}

void Steward::Recover(client::Connection& connection, Ending ending) {
  connection_ = &connection;
  for (auto& [name, states] : states_) {
    for (const State& state : std::exchange(states, {})) {
      if (ending.killed) states.push_back(state.changed ? State{{}, state.saved, true} : state);
      if (ending.stopped) states.push_back(state.value ? State{state.value, *state.value} : state);
    }
  }
  if (run_) RecoverJob(ending);
  for (const Variable& data : stored_) {
    if (!run_) Settle(data.name);
  }
  doing_ = std::nullopt;
}

void Steward::RecoverJob(Ending ending) {
  if (run_->id == 0) Submit();
  const v1::JobInfo info = Need(connection_->GetJob(run_->id));
  const bool suspended = info.state() == v1::SUSPENDED;
  Expect(run_->suspended.value_or(suspended) == suspended &&
             (ending.killed || info.state() != v1::INTERRUPTED),
         "the next daemon has job ", run_->id, " as ", v1::JobState_Name(info.state()));
  run_->suspended = suspended;
  if (info.state() == v1::INTERRUPTED) {
    for (auto& [name, states] : states_) {
      states.clear();
      const std::set<std::string> values = run_->job.OnTheWay(name);
      for (const std::string& saved : values) {
        states.push_back({std::nullopt, saved, true});
        for (const std::string& value : values) states.push_back({value, saved, true});
      }
    }
    ++tally_["jobs that a kill interrupted"];
    return run_.reset();
  }
  tally_["jobs that the next daemon took up"] += info.state() == v1::SUCCEEDED ? 0 : 1;
  if (!ending.killed) return;
  // Only a stop keeps signals.
  run_->signalled = false;
  for (int count = 0; count < kSignalsAfterKill; ++count) {
    for (const char* event : {"e0", "e1", "e2"}) Need(connection_->Signal(event));
  }
}

void Steward::AddTo(Report& report) const {
  for (const auto& [name, count] : tally_) report.figures[name] += static_cast<double>(count);
}

}  // namespace weft::test
