#include "tests/soak/clients.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <iostream>
#include <string>
#include <utility>

#include "absl/log/absl_check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "tests/soak/dialects.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using Route = client::Connection::Route;

// So that the compiler and its cache are soaked too.
constexpr int kScenariosForOneFree = 200;
constexpr int kGraphsInDialect = 10;  // In a scenario.
constexpr std::string_view kProgram = "program";

void Print(const Record& record) {
  std::string lines;
  for (const auto& [name, count] : record.tally) absl::StrAppend(&lines, name, "\t", count, "\n");
  for (const size_t hash : record.programs) absl::StrAppend(&lines, kProgram, "\t", hash, "\n");
  std::cout << lines << std::flush;
}

[[noreturn]] void WaitToBeKilled() {
  while (true) pause();
}

v1::Graph EndlessEmits() {
  v1::Graph graph;
  v1::Data& data = *graph.add_data();
  data.set_name("x");
  *data.mutable_layout() = LayoutOf(Type::kWord, {1024});
  data.mutable_fill()->set_integer(7);
  v1::Repeat& loop = *graph.add_tasks()->mutable_repeat();
  loop.set_count(INT64_MAX);
  loop.add_tasks()->mutable_emit()->set_name("x");
  return graph;
}

class Client {
 public:
  Client(Board& board, int number)
      : board_(board),
        number_(number),
        tenant_(board.TenantOf(number)),
        dialect_(DialectOf(board.seed, tenant_)),
        roll_call_(RollCall(dialect_)),
        dice_(NextSeed()),
        connection_(board.address.data(), {.token = board.tenants[tenant_].token.data()},
                    dice_.OneIn(3) ? Route::kGrpc : Route::kFastest) {}

  int PlayScenarios() {
    while (!board_.stopping) {
      board_.heartbeats[number_] = absl::GetCurrentTimeNanos();
      const uint64_t seed = NextSeed();
      const Scenario scenario = MakeScenario(seed);
      Record record;
      const absl::Status fault = Play(connection_, scenario, record, &board_.kills[tenant_]);
      if (!fault.ok()) {
        std::cerr << fault.message() << "\nin scenario " << seed << " of tenant " << tenant_ << "\n"
                  << Describe(scenario);
        return 1;
      }
      Print(record);
      ++board_.tenants[tenant_].scenarios;
    }
    return 0;
  }

  [[noreturn]] void NeverRead() {
    const std::unique_ptr<client::Session> session = Must(connection_.OpenSession());
    const std::unique_ptr<client::RunStream> stream = connection_.OpenRunStream();
    const auto send = [&](const v1::Graph& graph, int runs) {
      const uint64_t id = Must(connection_.RegisterGraph(graph, session->id())).id();
      while (runs-- > 0) stream->Send(id);
    };
    v1::DeclareDataRequest large;
    large.set_session_id(session->id());
    *large.mutable_layout() = LayoutOf(Type::kByte, {8 << 20});
    switch (dice_.Between(0, 2)) {
      case 0:
        send(WithRollCall(RandomGraph(dice_, SettingOf(&dialect_).limits, /*tasks=*/3, {})), 100);
        break;
      case 1:
        send(EndlessEmits(), 1);
        break;
      default:
        const uint64_t id = Must(connection_.Upload(large, std::string(8 << 20, 'x'))).id();
        Must(connection_.Download(client::ById(id), [](uint64_t, uint64_t) { WaitToBeKilled(); }));
    }
    WaitToBeKilled();
  }

 private:
  uint64_t NextSeed() { return board_.seed << 32 | board_.next_scenario++; }

  Setting SettingOf(const Dialect* dialect) const {
    return {.limits = {.devices = board_.devices, .dialect = dialect},
            .has_spare_room = !HasSmallQuota(tenant_),
            .prefix = absl::StrCat("c", number_),
            .graphs = dialect != nullptr ? kGraphsInDialect : kGraphsInScenario};
  }

  v1::Graph WithRollCall(v1::Graph graph) const {
    if (!graph.device_launch()) *graph.add_tasks() = roll_call_;
    return graph;
  }

  // A worker keeps the code that it has loaded, so those that are never killed get no new code.
  Scenario MakeScenario(uint64_t seed) const {
    if (LosesWorkers(tenant_) && !HasSmallQuota(tenant_) && Dice(~seed).OneIn(kScenariosForOneFree))
      return RandomScenario(seed, SettingOf(nullptr));
    Scenario scenario = RandomScenario(seed, SettingOf(&dialect_));
    for (v1::Graph& graph : scenario.graphs) graph = WithRollCall(std::move(graph));
    return scenario;
  }

  Board& board_;
  const int number_;
  const int tenant_;
  const Dialect dialect_;
  const v1::Task roll_call_;
  Dice dice_;
  client::Connection connection_;
};

}  // namespace

int RunClient(Board& board, int client) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    if (IsDeaf(client)) Client(board, client).NeverRead();
    return Client(board, client).PlayScenarios();
  } catch (const std::exception& fault) {
    std::cerr << fault.what() << "\n";
    return 1;
  }
}

void AddPrinted(std::string_view printed, Record& record) {
  // The client may have been killed within a line.
  for (const std::string_view line :
       absl::StrSplit(printed.substr(0, printed.rfind('\n') + 1), '\n', absl::SkipEmpty())) {
    const std::pair<std::string, std::string_view> fields = absl::StrSplit(line, '\t');
    uint64_t number = 0;
    ABSL_CHECK(absl::SimpleAtoi(fields.second, &number)) << line;
    if (fields.first == kProgram) {
      record.programs.insert(number);
    } else {
      record.tally[fields.first] += static_cast<int64_t>(number);
    }
  }
}

void WarmKernelCache(uint64_t seed, int tenant, client::Connection& connection) {
  const Dialect dialect = DialectOf(seed, tenant);
  Dice dice(seed);
  v1::Graph graph = RandomGraph(dice, {.dialect = &dialect}, /*tasks=*/1000, {});
  *graph.add_tasks() = RollCall(dialect);
  Must(connection.RemoveGraph(Must(connection.RegisterGraph(graph)).id()));
}

}  // namespace weft::test
