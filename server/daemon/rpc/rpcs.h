#pragma once

// X(Method, Request, Response, shape) for each RPC of weft.proto. The shape says what the daemon
// streams: UNARY for nothing, READS for requests, WRITES for responses, or BOTH.
#define WEFT_RPCS(X)                                                \
  X(OpenSession, OpenSessionRequest, Session, WRITES)               \
  X(GetStatus, GetStatusRequest, DaemonStatus, UNARY)               \
  X(DeclareData, DeclareDataRequest, DataInfo, UNARY)               \
  X(Upload, UploadRequest, DataInfo, READS)                         \
  X(Download, DownloadRequest, ValueChunk, WRITES)                  \
  X(InspectData, InspectDataRequest, DataInfo, UNARY)               \
  X(ListData, ListDataRequest, ListDataResponse, UNARY)             \
  X(FreezeData, FreezeDataRequest, DataInfo, UNARY)                 \
  X(FreeData, FreeDataRequest, FreeDataResponse, UNARY)             \
  X(SaveData, SaveDataRequest, DataInfo, UNARY)                     \
  X(RestoreData, RestoreDataRequest, DataInfo, UNARY)               \
  X(NameData, NameDataRequest, DataInfo, UNARY)                     \
  X(AddModule, AddModuleRequest, ModuleInfo, UNARY)                 \
  X(RemoveModule, RemoveModuleRequest, RemoveModuleResponse, UNARY) \
  X(RegisterGraph, RegisterGraphRequest, GraphInfo, UNARY)          \
  X(RemoveGraph, RemoveGraphRequest, RemoveGraphResponse, UNARY)    \
  X(ListGraphs, ListGraphsRequest, ListGraphsResponse, UNARY)       \
  X(Explain, ExplainRequest, Explanation, WRITES)                   \
  X(Run, RunRequest, JobEvents, BOTH)                               \
  X(Submit, SubmitRequest, JobEvents, WRITES)                       \
  X(GetJob, GetJobRequest, JobInfo, UNARY)                          \
  X(ListJobs, ListJobsRequest, ListJobsResponse, UNARY)             \
  X(GetJobLog, GetJobLogRequest, JobLog, UNARY)                     \
  X(WatchJob, WatchJobRequest, JobEvents, WRITES)                   \
  X(CancelJob, CancelJobRequest, JobInfo, UNARY)                    \
  X(SuspendJob, SuspendJobRequest, JobInfo, UNARY)                  \
  X(ResumeJob, ResumeJobRequest, JobInfo, UNARY)                    \
  X(Signal, SignalRequest, SignalResponse, UNARY)                   \
  X(Await, AwaitRequest, AwaitResponse, UNARY)                      \
  X(ShareMemory, ShareMemoryRequest, SharedMemory, WRITES)          \
  X(LendData, LendDataRequest, Loan, WRITES)                        \
  X(EndLoan, EndLoanRequest, EndLoanResponse, UNARY)                \
  X(CreateToken, CreateTokenRequest, Token, UNARY)                  \
  X(ListTokens, ListTokensRequest, ListTokensResponse, UNARY)       \
  X(RevokeToken, RevokeTokenRequest, RevokeTokenResponse, UNARY)    \
  X(ListUsage, ListUsageRequest, ListUsageResponse, UNARY)          \
  X(Drain, DrainRequest, DrainResponse, UNARY)
