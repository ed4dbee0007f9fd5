// The handlers of the RPCs on stored data.

#include <limits>
#include <optional>

#include "server/daemon/check/names.h"
#include "server/daemon/check/values.h"
#include "server/daemon/engine/memory.h"
#include "server/daemon/rpc/handlers.h"
#include "server/daemon/rpc/shared_memory.h"
#include "server/daemon/tenant/response_limits.h"

namespace weft::api {
namespace {

struct Target {
  NameTable::Entry entry;
  std::shared_ptr<void> operation;  // The result of NameTable::BeginOperation.
};

// Views shared bytes as one row-major array, ignoring the layout's tiles.
HostArray ArrayIn(const SharedBytes& bytes, const Layout& layout) {
  return {{.type = layout.type, .shape = layout.shape},
          {std::make_shared<Allocation>(bytes.memory, bytes.offset)}};
}

// Returns a callback that responds with the data's info.
Done<absl::Status> ThenDescribe(Tenant& tenant, Target target,
                                std::shared_ptr<Responder<v1::DataInfo>> call) {
  return [&tenant, target = std::move(target), call = std::move(call)](const absl::Status& status) {
    if (!status.ok()) return call->Finish(status);
    call->Respond(tenant.data().Describe(*target.entry));
  };
}

// This overload is for an operation that may create the data.
Done<absl::StatusOr<NameTable::Entry>> ThenDescribe(Tenant& tenant, std::shared_ptr<void> operation,
                                                    std::shared_ptr<Responder<v1::DataInfo>> call) {
  return [&tenant, operation = std::move(operation),
          call = std::move(call)](const absl::StatusOr<NameTable::Entry>& entry) {
    if (!entry.ok()) return call->Finish(entry.status());
    call->Respond(tenant.data().Describe(**entry));
  };
}

// The chunks are collected in separate memory, which replaces the data only once all have arrived.
class Upload final : public Handler {
 public:
  Upload(Tenant& tenant, CallPtr<v1::UploadRequest, v1::DataInfo> call)
      : tenant_(tenant), call_(std::move(call)) {}

  void Advance() override {
    if (committed_) return;
    if (const absl::Status status = Receive(); !status.ok()) call_->Finish(status);
  }

 private:
  absl::Status Receive() {
    // Take one chunk at a time, so that a fast sender doesn't hold up the rest of the loop.
    if (std::optional<v1::UploadRequest> request = call_->Read()) {
      call_->Wake();
      return Take(*std::move(request));
    }
    return call_->ReadAll() ? Commit() : absl::OkStatus();
  }

  const std::string& Name() const {
    return first_.has_create() ? first_.create().name() : first_.data().name();
  }

  absl::Status Refuse(std::string_view problem, std::string_view advice) const {
    const std::string& name = Name();
    return MakeError(
        absl::StatusCode::kInvalidArgument, {.data = name},
        absl::StrCat("the upload ", name.empty() ? "" : "of " + check::Quote(name) + " ", problem),
        advice);
  }

  absl::Status RefuseSize(std::string_view how_many, uint64_t bytes) const {
    return Refuse(absl::StrCat("has ", how_many, bytes, " bytes, but ", layout_->Name(), " takes ",
                               layout_->bytes()),
                  "nothing was changed; send all of it, in its own dtype");
  }

  absl::Status RefuseTarget() const {
    return Refuse("must name its target in its first message, and only there",
                  "give either data or create");
  }

  absl::StatusOr<Layout> TargetLayout() const {
    if (first_.has_create()) return tenant_.data().Check(first_.create());
    WEFT_ASSIGN_OR_RETURN(const NameTable::Entry entry, tenant_.data().Find(first_.data()));
    return entry->layout;
  }

  absl::Status Take(v1::UploadRequest request) {
    const std::string chunk = std::move(*request.mutable_chunk());
    const bool has_target = request.target_case() != v1::UploadRequest::TARGET_NOT_SET;
    if (has_target == layout_.has_value()) return RefuseTarget();
    if ((request.has_shared() && !has_target) ||
        ((request.has_shared() || first_.has_shared()) && !chunk.empty())) {
      return Refuse("mixes a shared range with chunks",
                    "give the range alone, in the first message");
    }
    if (has_target) {
      first_ = std::move(request);
      WEFT_ASSIGN_OR_RETURN(layout_, TargetLayout());
    }
    if (first_.has_shared()) return absl::OkStatus();
    if (has_target) {
      WEFT_ASSIGN_OR_RETURN(value_, tenant_.engine().Allocate(*layout_));
    }
    if (chunk.size() > layout_->bytes() - received_) {
      return RefuseSize("at least ", received_ + chunk.size());
    }
    value_.Write(received_, chunk);
    received_ += chunk.size();
    return absl::OkStatus();
  }

  absl::Status Commit() {
    if (!layout_) return RefuseTarget();
    SharedBytes shared;
    if (first_.has_shared()) {
      const std::string label = Name().empty() ? "the upload" : Name();
      WEFT_ASSIGN_OR_RETURN(
          shared, tenant_.Attachment<SharedMemoryTable>().Find(first_.shared(), label, *layout_));
    } else if (received_ != layout_->bytes()) {
      return RefuseSize("", received_);
    }
    NameTable& data = tenant_.data();
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<void> operation, data.BeginOperation());
    NameTable::Entry entry;
    if (first_.has_create()) {
      WEFT_RETURN_IF_ERROR(data.Check(first_.create()).status());
    } else {
      WEFT_ASSIGN_OR_RETURN(entry, data.Find(first_.data()));
    }
    if (entry && entry->layout != *layout_) {
      return Refuse(absl::StrCat("found its target replaced by ", entry->layout.Name()),
                    "nothing was changed; upload it again");
    }
    committed_ = true;
    SavedData* const saved = tenant_.saved();
    if (saved != nullptr && (entry ? entry->IsNamed() : !Name().empty())) {
      saved->Upload(entry, entry ? entry->name : Name(), *layout_,
                    first_.has_shared() ? ArrayIn(shared, *layout_) : std::move(value_),
                    /*keep=*/!first_.has_shared(),
                    ThenDescribe(tenant_, std::move(operation), call_));
      return absl::OkStatus();
    }
    // The old data of that name must survive if there is no room for the new.
    if (!entry && first_.has_shared() && data.FindName(Name()))
      return Replace(shared, std::move(operation));
    if (!entry) {
      WEFT_ASSIGN_OR_RETURN(entry, data.Declare(first_.create(), /*replace=*/true));
    }
    auto done = ThenDescribe(tenant_, Target{entry, std::move(operation)}, call_);
    if (first_.has_shared()) {
      tenant_.engine().UploadFrom(entry->data, std::move(shared), std::move(done));
    } else {
      tenant_.engine().Upload(entry->data, std::move(value_), std::move(done));
    }
    return absl::OkStatus();
  }

  absl::Status Replace(const SharedBytes& shared, std::shared_ptr<void> operation) {
    DataRef fresh = tenant_.engine().Declare(Name(), *layout_);
    tenant_.engine().UploadFrom(
        fresh, shared,
        [&data = tenant_.data(),
         fields = DataEntry{.name = Name(), .layout = *layout_, .data = fresh},
         done = ThenDescribe(tenant_, std::move(operation), call_)](
            const absl::Status& status) mutable {
          if (!status.ok()) return std::move(done)(status);
          fields.id = data.NewId();
          std::move(done)(data.Insert(std::move(fields)));
        });
    return absl::OkStatus();
  }

  Tenant& tenant_;
  const CallPtr<v1::UploadRequest, v1::DataInfo> call_;
  v1::UploadRequest first_;  // Without its chunk.
  std::optional<Layout> layout_;
  HostArray value_;
  uint64_t received_ = 0;
  bool committed_ = false;
};

class Download final : public Handler {
 public:
  static constexpr uint64_t kAll = std::numeric_limits<uint64_t>::max();

  Download(std::string name, CallPtr<v1::DownloadRequest, v1::ValueChunk> call, Charge charge)
      : name_(std::move(name)), call_(std::move(call)), charge_(std::move(charge)) {}

  void Take(absl::StatusOr<HostArray> value, uint64_t arrived) {
    if (!value.ok()) return call_->Finish(value.status());
    value_ = *std::move(value);
    arrived_ = arrived;
    Advance();
  }

  void Advance() override {
    if (!Prepare() || !call_->Written()) return;
    const bool last = next_->last();
    call_->Write(*std::exchange(next_, std::nullopt));
    if (last) return call_->Finish(absl::OkStatus());
    Prepare();  // Read the next chunk while this one is being sent.
  }

  bool HasUnsent() const override { return value_.has_value(); }

 private:
  // Reads the next chunk into next_ if it can. Returns whether next_ has a chunk.
  bool Prepare() {
    if (next_) return true;
    if (!value_ || call_->Ended() || prepared_ + kChunkBytes > arrived_) return false;
    next_.emplace().set_name(name_);
    ReadChunk(*value_, prepared_, *next_);
    prepared_ += next_->data().size();
    return true;
  }

  const std::string name_;
  const CallPtr<v1::DownloadRequest, v1::ValueChunk> call_;
  const Charge charge_;
  std::optional<HostArray> value_;
  uint64_t arrived_ = 0;
  uint64_t prepared_ = 0;
  std::optional<v1::ValueChunk> next_;
};

// Finds the data, and begins an operation on it that is ordered with jobs.
absl::StatusOr<Target> FindTarget(Tenant& tenant, const v1::DataHandle& handle) {
  Target target;
  WEFT_ASSIGN_OR_RETURN(target.entry, tenant.data().Find(handle));
  WEFT_ASSIGN_OR_RETURN(target.operation, tenant.data().BeginOperation());
  return target;
}

}  // namespace

absl::StatusOr<v1::DataInfo> Answer(Tenant& tenant, const v1::DeclareDataRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const NameTable::Entry entry,
                        tenant.data().Declare(request, /*replace=*/false));
  return tenant.data().Describe(*entry);
}

absl::StatusOr<v1::DataInfo> Answer(Tenant& tenant, const v1::InspectDataRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const NameTable::Entry entry, tenant.data().Find(request.data()));
  return tenant.data().Inspect(*entry, request.first_piece());
}

absl::StatusOr<v1::ListDataResponse> Answer(Tenant& tenant, const v1::ListDataRequest& request) {
  return tenant.data().List(request.after_id());
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::UploadRequest, v1::DataInfo> call) {
  return std::make_shared<Upload>(tenant, std::move(call));
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::DownloadRequest, v1::ValueChunk> call) {
  const v1::DownloadRequest request = *call->Read();
  WEFT_ASSIGN_OR_RETURN(const Target target, FindTarget(tenant, request.data()));
  const DataEntry& entry = *target.entry;
  if (request.has_shared()) {
    WEFT_ASSIGN_OR_RETURN(SharedBytes to, tenant.Attachment<SharedMemoryTable>().Find(
                                              request.shared(), entry.Label(), entry.layout));
    tenant.engine().DownloadInto(entry.data, std::move(to),
                                 [target, call](const absl::Status& status) {
                                   if (!status.ok()) return call->Finish(status);
                                   v1::ValueChunk chunk;
                                   chunk.set_name(target.entry->name);
                                   check::FromLayout(target.entry->layout, *chunk.mutable_layout());
                                   chunk.set_last(true);
                                   call->Respond(std::move(chunk));
                                 });
    return nullptr;
  }
  WEFT_ASSIGN_OR_RETURN(Charge charge, tenant.quota_checks().ChargeForValue(entry.layout));
  auto download = std::make_shared<Download>(entry.name, call, std::move(charge));
  const auto take = [weak = std::weak_ptr(download), target](absl::StatusOr<HostArray> value,
                                                             uint64_t arrived = Download::kAll) {
    if (const auto wanted = weak.lock()) wanted->Take(std::move(value), arrived);
  };
  tenant.engine().Download(entry.data, take, take);
  return download;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::SaveDataRequest, v1::DataInfo> call) {
  WEFT_ASSIGN_OR_RETURN(const Target target, FindTarget(tenant, call->Read()->data()));
  WEFT_RETURN_IF_ERROR(CheckSaveable(*target.entry, tenant.saved() != nullptr));
  tenant.saved()->Save(target.entry, ThenDescribe(tenant, target, std::move(call)));
  return nullptr;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::RestoreDataRequest, v1::DataInfo> call) {
  const v1::DataHandle handle = call->Read()->data();
  if (tenant.saved() == nullptr) return NeedsStateDirectory(handle.name());
  NameTable& data = tenant.data();
  // The name may have nothing left but its saved value.
  v1::DataHandle view;
  view.set_name(absl::StrCat(handle.name(), kSavedSuffix));
  std::string name = handle.name();
  if (const absl::StatusOr<NameTable::Entry> entry = data.Find(handle); entry.ok()) {
    WEFT_RETURN_IF_ERROR(CheckSaveable(**entry, /*has_disk=*/true));
    name = (*entry)->name;
  } else if (!data.Find(view).ok()) {
    return entry.status();
  }
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<void> operation, data.BeginOperation());
  tenant.saved()->Restore(name, ThenDescribe(tenant, std::move(operation), call));
  return nullptr;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::NameDataRequest, v1::DataInfo> call) {
  const v1::NameDataRequest request = *call->Read();
  Target target;
  WEFT_ASSIGN_OR_RETURN(target.entry, tenant.data().Find(request.data()));
  WEFT_RETURN_IF_ERROR(tenant.data().CheckNaming(*target.entry, request.name()));
  WEFT_ASSIGN_OR_RETURN(target.operation, tenant.data().BeginOperation());
  tenant.engine().Relabel(target.entry->data, request.name(),
                          [&data = tenant.data(), entry = target.entry, name = request.name(),
                           done = ThenDescribe(tenant, target, call)](absl::Status status) mutable {
                            // The data may have changed while this waited for earlier jobs.
                            status.Update(data.CheckNaming(*entry, name));
                            if (!status.ok()) return std::move(done)(status);
                            data.Name(entry->id, name, [done = std::move(done)]() mutable {
                              std::move(done)(absl::OkStatus());
                            });
                          });
  return nullptr;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::FreezeDataRequest, v1::DataInfo> call) {
  WEFT_ASSIGN_OR_RETURN(const Target target, FindTarget(tenant, call->Read()->data()));
  tenant.engine().Freeze(target.entry->data, [&tenant, entry = target.entry,
                                              done = ThenDescribe(tenant, target, std::move(call))](
                                                 const absl::Status& status) mutable {
    if (!status.ok() || tenant.saved() == nullptr) return std::move(done)(status);
    tenant.saved()->NoteFrozen(*entry, std::move(done));
  });
  return nullptr;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::FreeDataRequest, v1::FreeDataResponse> call) {
  WEFT_ASSIGN_OR_RETURN(const NameTable::Entry entry, tenant.data().Find(call->Read()->data()));
  SavedData* const saved = entry->name.empty() ? nullptr : tenant.saved();
  if (saved == nullptr) {
    tenant.data().Remove(entry->id, ThenRespond(std::move(call)));
    return nullptr;
  }
  // `gone` runs twice, in either order: when the data leaves memory and when it leaves the disk.
  const auto gone = [saved, call = std::move(call),
                     first = std::make_shared<std::optional<absl::Status>>()](absl::Status status) {
    if (!first->has_value()) return static_cast<void>(*first = std::move(status));
    status.Update(**first);
    if (!status.ok()) return call->Finish(status);
    saved->AfterRemovals([call] { call->Respond(v1::FreeDataResponse()); });
  };
  const bool failed = !tenant.engine().Inspect(*entry->data).failure.ok();
  tenant.data().Remove(entry->id, gone);
  saved->Forget(entry, failed, gone);
  return nullptr;
}

}  // namespace weft::api
