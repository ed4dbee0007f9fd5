// Stands in for a worker that its tenant has taken over. It runs nothing, and says what it likes:
//
//   lying-worker (SEED | emits | signals | awaits | huge | deaf) --devices LIST --channel 3

#include <unistd.h>

#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/subprocess.h"
#include "server/protocol/worker_channels.h"

namespace weft {
namespace {

class Liar {
 public:
  explicit Liar(std::string lie) : lie_(std::move(lie)) {}

  [[noreturn]] void Run() {
    while (lie_ == "deaf") {
      Say(from_worker::Finished{.ticket = Ticket{1}});
      usleep(10'000);
    }
    while (true) {
      auto received = channel_.ReceiveOne();
      if (!received.ok()) _exit(0);
      std::visit(Overloaded{
                     [&](to_worker::AddSlab& slab) { slabs_[slab.id] = std::move(received->fd); },
                     [&](to_worker::DropSlab& slab) { Say(from_worker::SlabDropped{slab.id}); },
                     [&](to_worker::AddPlan& added) { plans_[added.id] = std::move(added.plan); },
                     [&](to_worker::Start& start) { Start(start); },
                     [](const auto& /*other*/) {},
                 },
                 received->message);
      // Jobs that come together end in any order.
      while (!open_.empty() && !channel_.rings().Arrived()) SaySomething();
    }
  }

 private:
  void Say(const FromWorker& message) {
    if (!channel_.Send(message).ok()) _exit(0);
  }

  void Start(const to_worker::Start& start) {
    const Ticket ticket = start.ticket;
    if (lie_ == "huge") return Say(from_worker::Printed{ticket, std::string(256 << 20, 'x')});
    for (uint64_t count = 0; !absl::ascii_isdigit(lie_.front()); ++count) {
      if (lie_ == "emits") SayPartOfPlan(start, /*only_emits=*/true);
      if (lie_ == "signals") Say(from_worker::Signalled{ticket, absl::StrCat(count)});
      if (lie_ == "awaits") Say(from_worker::Awaiting{ticket, std::string(1 << 20, 'x')});
    }
    if (!std::exchange(seeded_, true)) random_.seed(std::stoull(lie_) + Number(ticket));
    open_.push_back(start);
  }

  // What the job might truly say, though not now.
  void SayPartOfPlan(const to_worker::Start& start, bool only_emits = false) {
    const Plan& plan = plans_.at(start.plan);
    const Instruction& next = plan.program[Below(plan.program.size())];
    if (const auto* emit = std::get_if<instruction::Emit>(&next)) {
      const uint64_t bytes = emit->value ? plan.buffers[*emit->value].bytes : 0;
      Say(from_worker::Emitted{start.ticket, emit->task, std::string(bytes, 'x')});
    } else if (only_emits) {
      return;
    } else if (const auto* signal = std::get_if<instruction::Signal>(&next)) {
      Say(from_worker::Signalled{start.ticket, signal->event});
    } else if (const auto* await = std::get_if<instruction::Await>(&next)) {
      Say(from_worker::Awaiting{start.ticket, await->event});
    } else {
      Say(from_worker::Committed{start.ticket});
    }
  }

  void SaySomething() {
    const auto job = open_.begin() + Below(open_.size());
    const Ticket ticket = Below(8) == 0 ? Ticket{Number(job->ticket) + Below(9) - 4} : job->ticket;
    const uint64_t kind = Below(200);
    if (kind == 0) _exit(1);
    if (kind == 1) return Say(from_worker::Dying{Text()});
    if (kind == 2) return Say(from_worker::Emitted{ticket, static_cast<TaskId>(Below(4)), Text()});
    if (kind < 10) return Say(from_worker::SlabDropped{SlabId{Below(8)}});
    if (kind < 15) return Say(from_worker::Loading{ticket});
    if (kind < 25) return Say(from_worker::Printed{ticket, Text()});
    if (kind < 35) {
      const TraceSpan span = {Text(), static_cast<TraceSpan::Kind>(random_()),
                              static_cast<Place>(random_()), static_cast<int64_t>(random_()),
                              static_cast<int64_t>(random_())};
      return Say(from_worker::Traced{ticket, std::vector(Below(40), span)});
    }
    if (kind < 55) {
      const uint32_t commits = Below(2) == 0 ? job->progress_base + Below(4) : random_();
      if (pwrite(slabs_.at(job->progress.slab).get(), &commits, sizeof commits,
                 static_cast<off_t>(job->progress.offset)) < 0) {
        _exit(2);
      }
      return;
    }
    if (kind < 130) return SayPartOfPlan(*job);
    Say(from_worker::Finished{
        .ticket = ticket,
        .code = Below(2) == 0 ? 0 : static_cast<int32_t>(Below(24)) - 2,
        .message = Text(),
        .details = {.location = {Text()}, .task = Text(), .data = Text(), .job = random_()},
        .started = Below(2) == 0,
        .stats = {.bytes_copied = random_(), .pauses = random_()}});
    if (ticket == job->ticket) open_.erase(job);
  }

  uint64_t Below(uint64_t end) { return random_() % end; }

  std::string Text() {
    std::string text(Below(50) == 0 ? 100'000 : Below(9), '\0');
    for (char& byte : text) byte = static_cast<char>(random_());
    return text;
  }

  const std::string lie_;
  ChannelToDaemon channel_{UniqueFd(Subprocess::kFirstInherited)};
  std::mt19937_64 random_;
  bool seeded_ = false;
  std::map<SlabId, UniqueFd> slabs_;
  std::map<PlanId, Plan> plans_;
  std::vector<to_worker::Start> open_;
};

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  weft::Liar(argv[1]).Run();
}
