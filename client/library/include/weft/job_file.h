// Job files, and jobs that are followed from start to end. docs/users/job-files.md is the
// reference.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/reports.h"
#include "weft/value.h"

namespace weft::inline library {

struct JobFileOptions {
  std::map<std::string, std::string> parameters = {};  // As --param: sizes too.
  std::map<std::string, std::string> data_files = {};  // As --data.
  // Gives the layout of named data, as Client::Inspect does. It is called only if the file needs
  // one; without it such a file is refused.
  std::function<Layout(const std::string& name)> stored = {};
};

// A job file with all the files that it names, in memory. Any client can run it, any number of
// times. Moving it into its last use saves a copy of its tasks and values.
class JobFile {
 public:
  static JobFile Read(const std::filesystem::path& file, const JobFileOptions& options = {});
  // Errors name `file`, and relative paths in the text start at the directory of `file`.
  static JobFile Parse(std::string_view text, const std::filesystem::path& file,
                       const JobFileOptions& options = {});
  // The JSON Schema of job files.
  static std::string_view Schema();

 private:
  friend struct Internals;
  JobFile() = default;

  std::shared_ptr<detail::JobFileState> state_;
};

// As the flags of `weft run` and `weft submit`.
struct JobOptions {
  std::string name = {};  // By default the file's.
  std::chrono::duration<double> deadline = {};
  bool atomic = false;
  bool check = false;
  bool trace = false;
  std::vector<std::string> disabled_passes = {};
  std::string key = {};  // A second submission with the same key starts nothing.
};

enum class PlanFormat : uint8_t { kText, kDot, kSvg };

// Called as a transfer goes on, with how many of its bytes are done.
using Meter = std::function<void(uint64_t done, uint64_t bytes)>;

// Each is called in the order of the job's events, on the thread that runs or watches the job.
struct JobListener {
  Meter sending = {};  // For each of a file's large values.
  std::function<void(uint64_t id)> accepted = {};
  std::function<void(const std::string& name, const Value& value)> emitted = {};
  std::function<void(std::string_view text)> printed = {};  // By kernels: whole lines if possible.
  std::function<void()> lost_daemon = {};                   // Watch is about to wait for it.
};

// Part of a job's timeline; see docs/users/tracing.md.
struct Span {
  std::string name;
  std::string kind;
  std::string place;  // Empty for the daemon's own work.
  int64_t begin_ns;
  int64_t end_ns;
  bool critical;
};

// In the Trace Event format, which Perfetto reads. Each place is a process, with as many rows as it
// had spans at once. The critical path is repeated as a process of its own.
void WriteTrace(const std::vector<Span>& trace, std::ostream& out);

// How a job ended, in whatever way.
struct JobResult {
  // Throws the job's error, if it has one.
  const Value& Output(std::string_view name) const;

  JobInfo info;
  std::vector<std::pair<std::string, Value>> outputs;  // In the file's order.
  std::vector<Span> trace;
};

}  // namespace weft::inline library
