#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/context.h"

namespace weft::client {

// The flags of the commands that take a job file or follow a job.
struct JobFlags {
  std::string job;
  std::vector<std::string> parameters;  // NAME=VALUE
  std::vector<std::string> data_files;  // NAME=FILE
  std::string out;
  std::string trace;
  std::string name;
  std::string key;
  std::string format;
  bool check = false;
  bool atomic = false;
  bool offline = false;
  std::vector<std::string> disabled_passes;
  double deadline_seconds = 0;
  double reconnect_seconds = 60;
};

struct DataFlags {
  std::string name;
  std::string file;
  std::string dtype;
  std::string key;
  std::vector<int64_t> tile;
};

struct TokenFlags {
  std::string tenant;
  std::string note;
  std::string lifetime;
  std::string id;
};

struct UsageFlags {
  std::string tenant;
  std::string since;
  std::string until;
  std::vector<std::string> keys;
  bool csv = false;
};

// Each function runs one command of `weft`, and throws Error if the command fails. A command that
// takes the context connects only after it has read its files.
ExitCode RunJob(Context& context, const JobFlags& flags);
void SubmitJob(Context& context, const JobFlags& flags);
void ValidateJob(Context& context, const JobFlags& flags);
void ExplainJob(Context& context, const JobFlags& flags);

ExitCode WatchJob(Context& context, uint64_t id, const JobFlags& flags);
// With `all` and no tenant, an admin gets every tenant's.
void ListJobs(const Client& daemon, const std::string& tenant, bool all, bool json);
void ShowLog(const Client& daemon, const std::string& tenant, uint64_t id, bool json);
// Prints each job's new state. One that is refused doesn't keep the others from their change.
void ChangeJobs(const std::function<JobInfo(uint64_t)>& change, bool cancels,
                const std::vector<uint64_t>& ids, bool json);

void PutData(Context& context, const DataFlags& flags);
void GetData(const Client& daemon, const DataFlags& flags, bool json);
void SaveData(const Client& daemon, const DataFlags& flags, bool json);
void RestoreData(const Client& daemon, const DataFlags& flags, bool json);
void DeleteData(const Client& daemon, const DataFlags& flags, bool json);
void ListData(const Client& daemon, bool json);

void CreateToken(Context& context, const TokenFlags& flags);
void ListTokens(const Client& daemon, const TokenFlags& flags, bool json);

void ShowStatus(const Client& daemon, bool json);
// Shows `count` screens, or goes on until interrupted if `count` is 0.
void ShowTop(Context& context, double interval_seconds, int count);
void ShowUsage(Context& context, const UsageFlags& flags);
ExitCode Drain(Context& context, bool waits);
ExitCode Doctor(Context& context);

// For bash, zsh or fish. Each script hands the words so far to `weft complete`, so it never goes
// stale.
std::string_view CompletionScript(std::string_view shell);
// The values that the daemon has for an argument of this type: DATA, ID or TOKEN.
std::vector<std::string> KnownValues(const Client& daemon, std::string_view type);

// Throws if a job's results would have nowhere to go, so that the job doesn't run in vain.
void CheckDestinations(const JobFlags& flags);
// Prints a job's events as they come, and at its end its outputs or its error. `call` runs or
// watches the job, and `id` is 0 for a new one.
using JobCall = std::function<JobResult(const Client&, const JobListener&)>;
ExitCode FollowJob(Context& context, const JobFlags& flags, uint64_t id, const JobCall& call);

}  // namespace weft::client
