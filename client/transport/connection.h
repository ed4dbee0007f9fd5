// A blocking client of weftd. Each call is one RPC of proto/weft/v1/weft.proto, which says what it
// means. A failure is a status from which ErrorOf() takes the details; kUnavailable means that no
// daemon answered.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"
#include "client/transport/array.h"
#include "client/transport/channel.h"
#include "client/transport/credentials.h"
#include "client/transport/job_result.h"
#include "weft/v1/weft.pb.h"

namespace weft::client {

// A session on the daemon. Destroying it frees the session's data, modules and graphs.
class Session {
 public:
  uint64_t id() const { return session_.id(); }

 private:
  friend class Connection;
  std::unique_ptr<Call> call_;  // The daemon keeps the session for as long as this call is open.
  v1::Session session_;
};

// Pinned memory that the daemon can reach too, zeroed at first. Destroying this frees the memory.
class SharedMemory {
 public:
  ~SharedMemory();
  uint64_t id() const { return memory_.id(); }
  std::span<char> bytes() const { return mapped_; }
  v1::SharedRange Range(uint64_t offset, uint64_t bytes) const;

 private:
  friend class Connection;
  std::unique_ptr<Call> call_;  // The daemon keeps the memory for as long as this call is open.
  v1::SharedMemory memory_;
  std::span<char> mapped_;
};

// Direct access to the value of data at one place. Jobs that use the data wait until the loan ends.
// Destroying a writable loan without End() leaves the data failed.
class Loan {
 public:
  explicit Loan(Channel& channel) : channel_(channel) {}
  int slab() const { return slab_.get(); }  // Returns the slab's file descriptor.
  // Returns when what was written to the slab is the data's value.
  absl::Status End();

 private:
  friend class Connection;
  std::unique_ptr<Call> call_;  // The daemon keeps the loan for as long as this call is open.
  Channel& channel_;
  v1::Loan loan_;
  UniqueFd slab_;
};

// Pipelines jobs. One thread may send while another receives. Destroying it before Finish() breaks
// the stream.
class RunStream {
 public:
  explicit RunStream(Channel& channel);

  // False once the stream is broken. With `more`, the request may wait to travel with the next.
  bool Send(const v1::RunRequest& request, bool more = false);
  bool Send(uint64_t graph_id, const v1::RunOptions& options = {});
  void CloseSend();

  // Receive either events or whole jobs; don't mix the two.
  // False at the end of the stream, for which Finish() gives the reason.
  bool Receive(v1::JobEvents& events) { return call_->Read(events); }
  // The next job to finish. Fails if the stream ends first.
  absl::StatusOr<JobResult> ReceiveJob();

  // Closes the sending side, and drops events until the jobs are done. Not while a thread sends.
  absl::Status Finish();
  // Breaks the stream, from any thread.
  void Cancel() { call_->Cancel(); }

 private:
  const std::unique_ptr<Call> call_;
  bool send_closed_ = false;  // The sending thread uses only this member.
  bool ended_ = false;
  v1::JobEvents events_;
  std::unordered_map<uint64_t, JobGatherer> running_;
  std::deque<JobResult> finished_;
};

// Thread-safe. It must outlive its sessions and streams.
class Connection {
 public:
  using EventHandler = std::function<void(const v1::JobEvent&)>;
  using Progress = std::function<void(uint64_t bytes_done, uint64_t bytes)>;

  // On a Unix socket, the calls for which latency counts go by rings in shared memory, if the
  // daemon offers them. With kGrpc, or with WEFT_TRANSPORT=grpc, all calls go by gRPC.
  enum class Route : uint8_t { kFastest, kGrpc };

  // "unix:PATH" or "HOST:PORT". Connects at the first call, with a socket of its own. Credentials
  // that can't be read fail every call with kInvalidArgument.
  explicit Connection(const std::string& address, const Credentials& credentials = {},
                      Route route = Route::kFastest);

  absl::StatusOr<std::unique_ptr<Session>> OpenSession();
  absl::StatusOr<v1::DaemonStatus> GetStatus();

  absl::StatusOr<v1::DataInfo> DeclareData(const v1::DeclareDataRequest& request);
  absl::StatusOr<v1::DataInfo> Upload(const v1::DataHandle& data, std::string_view bytes,
                                      const Progress& progress = {});
  // Makes new data, in place of any of the same name.
  absl::StatusOr<v1::DataInfo> Upload(const v1::DeclareDataRequest& create, std::string_view bytes,
                                      const Progress& progress = {});
  absl::StatusOr<Array> Download(const v1::DataHandle& data, const Progress& progress = {});
  absl::StatusOr<v1::DataInfo> InspectData(const v1::DataHandle& data, uint64_t first_piece = 0);
  absl::StatusOr<std::vector<v1::DataInfo>> ListData();
  absl::StatusOr<v1::DataInfo> FreezeData(const v1::DataHandle& data);
  absl::Status FreeData(const v1::DataHandle& data);
  absl::StatusOr<v1::DataInfo> SaveData(const v1::DataHandle& data);
  absl::StatusOr<v1::DataInfo> RestoreData(const v1::DataHandle& data);

  // These need a Unix socket.
  absl::StatusOr<std::unique_ptr<SharedMemory>> ShareMemory(uint64_t bytes);
  absl::StatusOr<v1::DataInfo> Upload(const v1::DataHandle& data, const v1::SharedRange& from);
  absl::StatusOr<v1::Layout> Download(const v1::DataHandle& data, const v1::SharedRange& to);
  absl::StatusOr<std::unique_ptr<Loan>> LendData(const v1::LendDataRequest& request);

  absl::StatusOr<v1::ModuleInfo> AddModule(const v1::Module& module, uint64_t session_id = 0);
  absl::Status RemoveModule(uint64_t id);
  absl::StatusOr<v1::GraphInfo> RegisterGraph(const v1::Graph& graph, uint64_t session_id = 0);
  absl::StatusOr<v1::GraphInfo> RegisterGraph(const v1::RegisterGraphRequest& request);
  absl::Status RemoveGraph(uint64_t id);
  absl::StatusOr<std::string> Explain(const v1::ExplainRequest& request);

  std::unique_ptr<RunStream> OpenRunStream();
  // These three fail only if the call does; the job's own outcome is in its result.
  absl::StatusOr<JobResult> Run(uint64_t graph_id, const v1::RunOptions& options = {});
  absl::StatusOr<JobResult> Submit(const v1::Graph& graph, const v1::RunOptions& options = {});
  absl::StatusOr<JobResult> WatchJob(uint64_t id);
  absl::Status Submit(const v1::SubmitRequest& request, const EventHandler& on_event);
  absl::Status WatchJob(uint64_t id, const EventHandler& on_event, uint64_t after_sequence = 0);

  absl::StatusOr<v1::JobInfo> GetJob(uint64_t id);
  absl::StatusOr<std::vector<v1::JobInfo>> ListJobs(const v1::ListJobsRequest& request = {});
  absl::StatusOr<v1::JobLog> GetJobLog(uint64_t id, const std::string& tenant);
  absl::StatusOr<v1::JobInfo> CancelJob(uint64_t id, const std::string& tenant = "");
  absl::StatusOr<v1::JobInfo> SuspendJob(uint64_t id);
  absl::StatusOr<v1::JobInfo> ResumeJob(uint64_t id);

  absl::Status Signal(const std::string& event);
  absl::Status Await(const std::string& event, absl::Duration timeout = absl::InfiniteDuration());

  absl::StatusOr<v1::Token> CreateToken(const v1::CreateTokenRequest& request);
  absl::StatusOr<std::vector<v1::Token>> ListTokens(const std::string& tenant = "");
  absl::Status RevokeToken(const std::string& id);

  absl::StatusOr<v1::ListUsageResponse> ListUsage(const v1::ListUsageRequest& request);
  absl::Status Drain(bool undo);

  // Cancels every call in progress, sessions too, and all later ones.
  void Close() { channel_->Close(); }

 private:
  std::unique_ptr<Channel> channel_;
};

}  // namespace weft::client
