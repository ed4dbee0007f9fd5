#include "tests/random/player.h"

#include <csignal>
#include <functional>
#include <optional>
#include <set>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/random/model.h"
#include "tests/random/pipeline.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using Kind = Action::Kind;

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

// For a moment within the few milliseconds that a job takes.
void Dawdle(uint64_t seed) { absl::SleepFor(absl::Microseconds(seed % (100 << (seed >> 32) % 7))); }

class Player {
 public:
  Player(client::Connection& connection, const Scenario& scenario, Record& record,
         WorkerKills* kills)
      : connection_(connection),
        scenario_(scenario),
        tally_(record.tally),
        programs_(record.programs),
        is_alone_(kills == nullptr),
        kills_(is_alone_ ? own_kills_ : *kills),
        session_(Must(connection.OpenSession())),
        pipeline_(connection) {}

  void Play() {
    for (const Variable& data : scenario_.stored) Renew(data);
    for (const v1::Graph& graph : scenario_.graphs) {
      const v1::GraphInfo info = Must(connection_.RegisterGraph(graph, session_->id()));
      tally_["kernels compiled"] += info.kernels_compiled();
      graph_ids_.push_back(info.id());
      hashes_.push_back(std::hash<std::string>()(graph.SerializeAsString()));
    }
    for (const Action& action : scenario_.actions) Do(action);
    Settle();
    for (const Variable& data : scenario_.stored) Download(data);
    Settle();
  }

 private:
  void Do(const Action& action) {
    if (action.kind <= Kind::kRunAndCancel) return Run(action);
    pipeline_.WaitUntilAllAccepted();
    const Variable& data = scenario_.stored[action.target];
    switch (action.kind) {
      case Kind::kKillWorker:
        KillWorker(connection_, kills_, [&] { Dawdle(action.seed); });
        return;
      case Kind::kUpload:
        Upload(data, action.seed);
        break;
      case Kind::kDownload:
        Download(data);
        break;
      case Kind::kRenew:
        Renew(data);
        break;
      case Kind::kFreeze:
        Must(connection_.FreezeData(client::ByName(data.name)));
        unchecked_.emplace_back([&] { model_.Froze(data.name); });
        break;
      case Kind::kRepair:
        Settle();
        for (const Variable& other : scenario_.stored) {
          if (!Inspect(other).has_value()) Upload(other, action.seed);
        }
        return;
      default:
        return Settle();
    }
    Inspect(data);
  }

  void Run(const Action& action) {
    const uint64_t earlier_kills = kills_.noticed;
    const size_t run = pipeline_.Send(graph_ids_[action.target], action.options);
    const bool cancels = action.kind == Kind::kRunAndCancel;
    if (const uint64_t job_id = cancels ? pipeline_.WaitUntilAllAccepted() : 0; job_id != 0) {
      Dawdle(action.seed);
      Must(connection_.CancelJob(job_id));
    }
    unchecked_.emplace_back([this, &action, run, cancels, earlier_kills] {
      const client::JobResult& job = pipeline_.WaitFor(run);
      const absl::StatusOr<int64_t> launches =
          model_.Ran(scenario_.graphs[action.target], action.options,
                     {.cancelled = cancels, .worker_killed = kills_.begun > earlier_kills}, job);
      Check(launches.status());
      Count(action, job, *launches);
    });
  }

  void Count(const Action& action, const client::JobResult& job, int64_t unbatched_launches) {
    const std::string_view message = job.status.message();
    ++tally_[v1::JobState_Name(job.state)];
    tally_["refused for failed data"] += message.contains("is failed");
    tally_["passed a limit"] += message.contains("passed its limit");
    tally_["lost its worker"] += job.state == v1::FAILED && message.contains("the worker died");
    if (job.state != v1::SUCCEEDED) return;
    programs_.insert(hashes_[action.target]);
    tally_["atomic"] += action.options.atomic();
    tally_["emits"] += job.emits.size();
    tally_["checked"] += action.options.check();
    // A pass is seen to act when it is the only one on that merges launches.
    const auto is_on = [&](std::string_view pass) {
      return !std::ranges::contains(action.options.disabled_passes(), pass);
    };
    if (std::cmp_less(job.stats.launches(), unbatched_launches) &&
        is_on("fuse") + is_on("batch") + is_on("chain") == 1) {
      ++tally_[is_on("fuse") ? "fused" : is_on("batch") ? "batched" : "chained"];
    }
    tally_["plan cache hits"] += job.stats.plans_built() == 0;
    tally_["nodes updated"] += job.stats.nodes_updated();
    std::vector<int64_t> parameters;
    for (const char* name : {"p", "word"}) {
      const auto& given = action.options.parameters();
      parameters.push_back(given.contains(name) ? given.at(name).integer() : 0);
    }
    const bool changed = std::exchange(last_parameters_[action.target], parameters) != parameters;
    tally_["new parameters, nothing built"] += changed && job.stats.graphs_built() == 0;
  }

  void Upload(const Variable& data, uint64_t seed) {
    Dice dice(seed);
    const std::string bytes = RandomBytes(dice, data.layout);
    unchecked_.emplace_back(
        [this, &data, bytes, answer = connection_.Upload(client::ByName(data.name), bytes)] {
          Check(model_.Uploaded(data.name, bytes, answer.status()));
        });
  }

  void Download(const Variable& data) {
    unchecked_.emplace_back(
        [this, &data, answer = connection_.Download(client::ByName(data.name))] {
          Check(model_.Downloaded(data.name, answer));
        });
  }

  void Renew(const Variable& data) {
    const absl::Status freed = connection_.FreeData(client::ByName(data.name));
    if (!absl::IsNotFound(freed)) Must(freed);
    v1::DeclareDataRequest request;
    request.set_name(data.name);
    *request.mutable_layout() = data.layout;
    Must(connection_.DeclareData(request));
    unchecked_.emplace_back([&] { model_.Declared(data.name, data.layout); });
  }

  v1::DataInfo Inspect(const Variable& data) {
    v1::DataInfo info = Must(connection_.InspectData(client::ByName(data.name)));
    Check(CheckCoherence(info));
    for (int piece = 0; piece < info.pieces_size(); ++piece) {
      for (const v1::Instance& instance : info.pieces(piece).instances()) {
        const std::tuple key(info.id(), piece, instance.place());
        tally_["evicted"] += allocated_.erase(key) != 0 && !instance.allocated();
        if (instance.allocated()) allocated_.insert(key);
      }
    }
    return info;
  }

  void Settle() {
    for (const std::function<void()>& check : std::exchange(unchecked_, {})) check();
    for (const Variable& data : scenario_.stored) Check(model_.Inspected(Inspect(data)));
    // A status keeps the device manager from its copies, which other clients would wait for.
    if (is_alone_) CheckBudgets(Must(connection_.GetStatus()));
  }

  client::Connection& connection_;
  const Scenario& scenario_;
  Tally& tally_;
  std::set<size_t>& programs_;
  const bool is_alone_;
  WorkerKills own_kills_;
  WorkerKills& kills_;
  const std::unique_ptr<client::Session> session_;
  Pipeline pipeline_;
  Model model_;
  std::vector<uint64_t> graph_ids_;
  std::vector<size_t> hashes_;
  // The model hears of things in the order in which they were asked, once the jobs are done.
  std::vector<std::function<void()>> unchecked_;
  std::map<size_t, std::vector<int64_t>> last_parameters_;
  std::set<std::tuple<uint64_t, int, std::string>> allocated_;
};

}  // namespace

bool KillWorker(client::Connection& connection, WorkerKills& kills,
                absl::FunctionRef<void()> first) {
  const v1::DaemonStatus before = Must(connection.GetStatus());
  if (before.worker_pid() == 0) return false;
  first();
  ++kills.begun;
  kill(before.worker_pid(), SIGKILL);
  if (!Eventually([&] {
        return Must(connection.GetStatus()).workers_replaced() > before.workers_replaced();
      })) {
    throw std::runtime_error("the worker's death went unnoticed");
  }
  ++kills.noticed;
  return true;
}

void CheckBudgets(const v1::DaemonStatus& status) {
  for (const v1::DaemonStatus::Device& device : status.devices()) {
    if (device.used_bytes() > device.memory_bytes()) throw std::runtime_error("over budget");
  }
}

std::string DescribeUnfinishedJobs(client::Connection& connection) {
  std::string text;
  for (const v1::JobInfo& job : connection.ListJobs().value_or(std::vector<v1::JobInfo>())) {
    if (job.state() >= v1::SUCCEEDED) continue;
    absl::StrAppend(&text, "\njob ", job.id(), " is ", v1::JobState_Name(job.state()),
                    job.waits_for().empty() ? "" : ", and waits for ", job.waits_for());
  }
  return text;
}

absl::Status Play(client::Connection& connection, const Scenario& scenario, Record& record,
                  WorkerKills* kills) {
  std::optional<Player> player;  // Its jobs are cancelled when it goes.
  try {
    player.emplace(connection, scenario, record, kills).Play();
    return absl::OkStatus();
  } catch (const std::runtime_error& fault) {
    return absl::InternalError(fault.what() + DescribeUnfinishedJobs(connection));
  }
}

}  // namespace weft::test
