#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/data.h"
#include "weft/graph.h"
#include "weft/job_file.h"
#include "weft/reports.h"
#include "weft/value.h"

namespace weft::inline library {

// An option that is empty comes from WEFT_SERVER, WEFT_TOKEN, WEFT_CA, WEFT_CERT and WEFT_KEY. With
// no address at all, the client looks for the socket of this machine's daemon.
struct ConnectOptions {
  std::string address = {};  // "unix:PATH", a socket's path, "HOST:PORT" or "plain:HOST:PORT".
  std::string token = {};
  std::string ca_file = {};
  std::string cert_file = {};
  std::string key_file = {};
  bool plaintext = false;  // No TLS for HOST:PORT.
  // No TLS for a loopback address either, unless a CA or a certificate is given.
  bool plaintext_on_loopback = false;
  // If set, Connect makes no call, and a session is opened only for unnamed data or a graph.
  bool lazy = false;
};

// Returns the address that Connect would use for `address`, or nullopt if no daemon is named or
// installed.
std::optional<std::string> FindDaemon(std::string address = "");

// Each option means the same as weftd's flag of that name.
struct LocalOptions {
  std::string devices = {};
  std::string device_memory = {};
  std::string state_dir = {};
};

struct ArrayOptions {
  Shape tile = {};
  // Named data outlasts its client, and replaces any of the same name.
  std::string name = {};
};

struct TokenOptions {
  std::string tenant = {};  // Only an admin may name another tenant.
  std::string note = {};
  std::chrono::duration<double> lifetime = {};  // With 0, the token lasts until it is revoked.
};

// A session with a daemon. It is thread-safe, and copies share it. It ends with the last handle
// that came from it; unfinished jobs are then cancelled. None of its handles works in a forked
// child.
class Client {
 public:
  static Client Connect(const ConnectOptions& options = {});
  // Starts a private daemon, which ends with the session.
  static Client Local(const LocalOptions& options = {});

  // Makes data that the daemon keeps, with no value yet. Existing data is never replaced.
  template <Element T>
  Array<T> Empty(const Shape& shape, const ArrayOptions& options = {},
                 Here here = Here::current()) const {
    return Array<T>(Make(TypeOf<T>(), shape, options, std::nullopt, here));
  }
  template <Element T>
  Array<T> Upload(std::span<const T> values, const Shape& shape, const ArrayOptions& options = {},
                  Here here = Here::current()) const {
    return Array<T>(Make(TypeOf<T>(), shape, options, std::as_bytes(values), here));
  }
  template <Element T>
  Array<T> Upload(const std::vector<T>& values, Here here = Here::current()) const {
    return Upload<T>(values, {static_cast<int64_t>(values.size())}, {}, here);
  }
  // Opens named data. "NAME@saved" is its latest saved value, which nothing may change.
  template <Element T>
  Array<T> Open(const std::string& name) const {
    return Array<T>(Find(TypeOf<T>(), name));
  }
  void Delete(const std::string& name) const;

  // These move named data of any type. Put atomically replaces any data of the same name.
  DataInfo Put(const std::string& name, const Value& value, const Meter& meter = {}) const;
  Value Get(const std::string& name, const Meter& meter = {}) const;
  // Returns once the data's value is on the daemon's disk.
  DataInfo Save(const std::string& name) const;
  // Takes the data back to its saved value. Open the data again afterwards.
  DataInfo Restore(const std::string& name) const;
  DataInfo Inspect(const std::string& name) const;
  std::vector<DataInfo> ListData() const;  // By name.

  // Returns zeroed memory that is shared with the daemon, which must be on this machine.
  template <Element T>
  SharedArray<T> Share(size_t count) const {
    return SharedArray<T>(ShareBytes(count, sizeof(T)));
  }

  Graph NewGraph() const;

  // Runs the job to its end, and returns its outcome, even if the job fails. Throws only if the
  // call fails, or if an earlier job that nobody waited for has failed to change this job's data.
  JobResult Run(JobFile file, const JobOptions& options = {},
                const JobListener& listener = {}) const;
  // Starts a job that goes on without this client, and returns its id.
  uint64_t Submit(JobFile file, const JobOptions& options = {}) const;
  // Returns the inferred graph and the plan without running them. Throws if Run would refuse the
  // job.
  std::string Explain(JobFile file, const JobOptions& options = {},
                      PlanFormat format = PlanFormat::kText) const;
  // Follows a submitted job as Run does, from its first emit on. For any other job, Watch gives
  // only the end. If the daemon goes away, Watch waits up to `reconnect` for it, and misses no
  // event.
  JobResult Watch(uint64_t id, const JobListener& listener = {},
                  std::chrono::duration<double> reconnect = std::chrono::minutes(1)) const;

  // Finds any of the tenant's jobs, whichever client started it.
  JobInfo FindJob(uint64_t id) const;
  std::vector<JobInfo> ListJobs() const;  // By id.
  // Returns once the job has ended. The job may succeed before the cancellation reaches it.
  JobInfo Cancel(uint64_t id) const;
  // Parks a submitted job until Resume. Returns once it is suspended, or has ended first. Whatever
  // comes after the job and uses its data waits.
  JobInfo Suspend(uint64_t id) const;
  JobInfo Resume(uint64_t id) const;

  // In these, an admin may name any tenant. An empty name is the caller's.
  std::vector<JobInfo> ListJobsOf(const std::string& tenant, bool only_unfinished = false) const;
  JobInfo CancelJobOf(const std::string& tenant, uint64_t id) const;
  JobLog LogOf(const std::string& tenant, uint64_t id) const;
  std::vector<UsageRow> Usage(const UsageOptions& options = {}) const;
  // For an admin. The daemon refuses new jobs until this is called with false.
  void SetDrained(bool drained) const;

  // Each await, of a client or a job, takes one signal. Await returns false if the time runs out.
  void Signal(const std::string& event) const;
  bool Await(const std::string& event,
             std::optional<std::chrono::duration<double>> timeout = std::nullopt) const;

  DaemonStatus Status() const;

  TokenInfo CreateToken(const TokenOptions& options = {}) const;
  // With no `tenant`, this lists the tokens of the caller's tenant, or all tokens for an admin.
  std::vector<TokenInfo> ListTokens(const std::string& tenant = "") const;
  void RevokeToken(const std::string& id) const;

  // Ends the session now, from any thread. Every call in progress throws, and so do later ones.
  // It then waits for a private daemon to save its data and stop, and throws if that fails.
  void Close() const;

 private:
  explicit Client(std::shared_ptr<detail::Session> session);
  Data Make(const ElementType& type, const Shape& shape, const ArrayOptions& options,
            std::optional<std::span<const std::byte>> bytes, Here here) const;
  Data Find(const ElementType& type, const std::string& name) const;
  SharedBytes ShareBytes(size_t count, size_t element_bytes) const;

  std::shared_ptr<detail::JobStream> stream_;
};

}  // namespace weft::inline library
