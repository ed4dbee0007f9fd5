// One tenant's races. In each a *strike* is aimed at the moment when a job, the victim, completes.
// A leader may run in front of the victim and a follower runs behind it, all on the same data.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/transport/connection.h"
#include "tests/random/dice.h"
#include "tests/random/player.h"
#include "tests/soak/race_jobs.h"

namespace weft::test {

enum class Strike : uint8_t { kCancel, kDeadline, kFree, kDisconnect, kWorkerDeath };
constexpr std::array<std::string_view, 5> kStrikeNames = {"cancel", "deadline", "free",
                                                          "disconnect", "worker death"};

class Racer {
 public:
  struct Access {
    std::string address;
    client::Credentials credentials;
    client::Connection::Route route;
  };

  struct Outcome {
    Strike strike;
    bool job_won;
  };

  // It must be its tenant's only client.
  Racer(Access access, int devices, uint64_t seed, WorkerKills& kills);
  ~Racer();

  // Throws if the daemon says what can't be so.
  Outcome Race();
  std::string DescribeRace() const;
  // From any thread: ends a race that hangs.
  void Abort() { connection_.Close(); }

 private:
  struct Entrant {
    RaceJob job;
    client::JobGatherer gatherer;
    bool finished = false;
    absl::Time finished_at;

    client::JobResult& result() { return gatherer.result(); }
  };

  // How long after sending the victim to strike, or if negative how long to make the jobs. It moves
  // towards where each side wins half of the time, on any machine.
  struct Aim {
    double microseconds = 0;
    int64_t races = 0;
  };

  void Renew();
  RaceJob RandomJob(Shape shape, double microseconds);
  void Send(client::RunStream& stream, size_t first, size_t end,
            const v1::DataHandle* data = nullptr);
  void Receive(client::RunStream& stream);
  void ReceiveAll();
  void Check(Entrant& entrant, bool may_be_interrupted);
  Entrant& victim() { return entrants_[entrants_.size() - 2]; }

  // Each returns whether the job won.
  bool Cancel();
  bool Expire();
  bool Free();
  bool Disconnect();
  bool Kill();

  const Access access_;
  WorkerKills& kills_;
  Dice dice_;
  client::Connection connection_;
  std::unique_ptr<client::Session> session_;
  std::unique_ptr<client::RunStream> stream_;
  std::array<uint64_t, kShapes> graphs_ = {};
  std::array<std::array<Aim, kShapes>, kStrikeNames.size()> aims_;
  Possibilities x_;
  uint64_t last_job_id_ = 0;

  // The present race.
  Strike strike_ = Strike::kCancel;
  absl::Duration delay_;
  std::vector<Entrant> entrants_;
};

}  // namespace weft::test
