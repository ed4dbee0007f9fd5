// A Connection's calls on data and shared memory.

#include <sys/mman.h>

#include <cerrno>
#include <utility>

#include "client/transport/connection.h"

namespace weft::client {
namespace {

using Progress = Connection::Progress;

constexpr size_t kChunkBytes = 1 << 20;

template <typename Request>
Request WithData(const v1::DataHandle& data) {
  Request request;
  *request.mutable_data() = data;
  return request;
}

absl::StatusOr<v1::DataInfo> SendChunks(Channel& channel, v1::UploadRequest request,
                                        std::string_view bytes, const Progress& progress) {
  const std::unique_ptr<Call> call = channel.Start({"Upload", /*streams_requests=*/true});
  const uint64_t total = bytes.size();
  do {
    request.set_chunk(bytes.substr(0, kChunkBytes));
    bytes.remove_prefix(request.chunk().size());
    if (!call->Write(request, bytes.empty() ? Call::Then::kClose : Call::Then::kPause)) break;
    request.clear_target();
    if (progress) progress(total - bytes.size(), total);
  } while (!bytes.empty());
  return ReadOnly<v1::DataInfo>(*call);
}

}  // namespace

absl::Status Loan::End() {
  return channel_.Tell("EndLoan", WithId<v1::EndLoanRequest>(loan_.id()));
}

SharedMemory::~SharedMemory() {
  if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
}

v1::SharedRange SharedMemory::Range(uint64_t offset, uint64_t bytes) const {
  v1::SharedRange range;
  range.set_memory_id(id());
  range.set_offset(offset);
  range.set_bytes(bytes);
  return range;
}

absl::StatusOr<v1::DataInfo> Connection::DeclareData(const v1::DeclareDataRequest& request) {
  return channel_->Unary<v1::DataInfo>("DeclareData", request);
}

absl::StatusOr<v1::DataInfo> Connection::Upload(const v1::DataHandle& data, std::string_view bytes,
                                                const Progress& progress) {
  return SendChunks(*channel_, WithData<v1::UploadRequest>(data), bytes, progress);
}

absl::StatusOr<v1::DataInfo> Connection::Upload(const v1::DeclareDataRequest& create,
                                                std::string_view bytes, const Progress& progress) {
  v1::UploadRequest request;
  *request.mutable_create() = create;
  return SendChunks(*channel_, std::move(request), bytes, progress);
}

absl::StatusOr<Array> Connection::Download(const v1::DataHandle& data, const Progress& progress) {
  const auto call = channel_->Ask("Download", WithData<v1::DownloadRequest>(data));
  Array value;
  for (v1::ValueChunk chunk; call->Read(chunk);) {
    AppendChunk(chunk, value);
    if (progress) progress(value.bytes.size(), TotalBytes(value.layout).value_or(0));
  }
  WEFT_RETURN_IF_ERROR(call->Finish());
  return value;
}

absl::StatusOr<v1::DataInfo> Connection::InspectData(const v1::DataHandle& data,
                                                     uint64_t first_piece) {
  auto request = WithData<v1::InspectDataRequest>(data);
  request.set_first_piece(first_piece);
  return channel_->Unary<v1::DataInfo>("InspectData", request);
}

absl::StatusOr<std::vector<v1::DataInfo>> Connection::ListData() {
  return channel_->List<v1::ListDataRequest>("ListData", &v1::ListDataResponse::data);
}

absl::StatusOr<v1::DataInfo> Connection::FreezeData(const v1::DataHandle& data) {
  return channel_->Unary<v1::DataInfo>("FreezeData", WithData<v1::FreezeDataRequest>(data));
}

absl::Status Connection::FreeData(const v1::DataHandle& data) {
  return channel_->Tell("FreeData", WithData<v1::FreeDataRequest>(data));
}

absl::StatusOr<v1::DataInfo> Connection::SaveData(const v1::DataHandle& data) {
  return channel_->Unary<v1::DataInfo>("SaveData", WithData<v1::SaveDataRequest>(data));
}

absl::StatusOr<v1::DataInfo> Connection::RestoreData(const v1::DataHandle& data) {
  return channel_->Unary<v1::DataInfo>("RestoreData", WithData<v1::RestoreDataRequest>(data));
}

absl::StatusOr<std::unique_ptr<SharedMemory>> Connection::ShareMemory(uint64_t bytes) {
  v1::ShareMemoryRequest request;
  request.set_bytes(bytes);
  auto shared = std::make_unique<SharedMemory>();
  shared->call_ = channel_->Ask("ShareMemory", request);
  WEFT_RETURN_IF_ERROR(ReadFirst(*shared->call_, shared->memory_));
  WEFT_ASSIGN_OR_RETURN(const UniqueFd file, channel_->Claim(shared->memory_.memory()));
  if (bytes == 0) return shared;
  void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "can't map the shared memory");
  shared->mapped_ = {static_cast<char*>(data), bytes};
  return shared;
}

absl::StatusOr<v1::DataInfo> Connection::Upload(const v1::DataHandle& data,
                                                const v1::SharedRange& from) {
  auto request = WithData<v1::UploadRequest>(data);
  *request.mutable_shared() = from;
  return channel_->Unary<v1::DataInfo>("Upload", request);
}

absl::StatusOr<v1::Layout> Connection::Download(const v1::DataHandle& data,
                                                const v1::SharedRange& to) {
  auto request = WithData<v1::DownloadRequest>(data);
  *request.mutable_shared() = to;
  WEFT_ASSIGN_OR_RETURN(const auto chunk, channel_->Unary<v1::ValueChunk>("Download", request));
  return chunk.layout();
}

absl::StatusOr<std::unique_ptr<Loan>> Connection::LendData(const v1::LendDataRequest& request) {
  auto lent = std::make_unique<Loan>(*channel_);
  lent->call_ = channel_->Ask("LendData", request);
  WEFT_RETURN_IF_ERROR(ReadFirst(*lent->call_, lent->loan_));
  WEFT_ASSIGN_OR_RETURN(lent->slab_, channel_->Claim(lent->loan_.slab()));
  return lent;
}

}  // namespace weft::client
