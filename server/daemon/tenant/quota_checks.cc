#include "server/daemon/tenant/quota_checks.h"

#include <algorithm>
#include <utility>

#include "server/daemon/check/names.h"

namespace weft::api {
namespace {

absl::Status RefuseNative(const ErrorDetails& details, std::string_view what) {
  return MakeError(absl::StatusCode::kPermissionDenied, details,
                   absl::StrCat(what, ", and this tenant may not run native code"),
                   "do without, or ask an admin for `native_code: true`");
}

absl::Status FindNativeCode(const Module& module) {
  if (module.kind != Module::Kind::kLibrary) return absl::OkStatus();
  return RefuseNative({.location = module.location}, "the module is a library");
}

absl::Status CheckCount(std::string_view quota, std::optional<uint64_t> limit, uint64_t use,
                        std::string_view problem, std::string_view advice) {
  if (!limit || use < *limit) return absl::OkStatus();
  return QuotaExceeded({std::string(quota), static_cast<double>(*limit), static_cast<double>(use)},
                       problem, advice);
}

// The disk space for named data, allowing for the file's header and its last, partial block.
uint64_t NamedBytes(const Layout& layout) { return layout.bytes() + 4096; }

absl::Status NoRoomOnDisk(uint64_t limit, uint64_t use, uint64_t bytes, std::string_view what) {
  return QuotaExceeded({"disk", static_cast<double>(limit), static_cast<double>(use)},
                       absl::StrCat("there is no room on disk for ", what,
                                    bytes == 0 ? "" : absl::StrCat(", of ", bytes, " bytes")),
                       "free named data, remove graphs, or wait for detached jobs");
}

}  // namespace

absl::Status FindNativeCode(const Graph& graph) {
  // An operator is compiled for the host too if any task is there, whatever that task does.
  const bool host_code = std::ranges::any_of(graph.kernels, &Kernel::on_host);
  for (TaskId id{}; id < graph.tasks.NextId(); id = TaskId{Number(id) + 1}) {
    const Task& task = graph.tasks[id];
    if (std::holds_alternative<CaptureTask>(task.work)) {
      return RefuseNative(graph.DetailsAt(id), graph.TaskLabel(id) + " captures a host function");
    }
    if (host_code && task.place == Place::kHost) {
      return RefuseNative(graph.DetailsAt(id), graph.TaskLabel(id) + " has `place: host`");
    }
  }
  if (host_code) return RefuseNative({}, "the graph has code for the host");
  for (const Module& module : graph.modules) WEFT_RETURN_IF_ERROR(FindNativeCode(module));
  return absl::OkStatus();
}

QuotaChecks::QuotaChecks(TenantPolicy policy, Shares shares, Compiler& compiler, Hooks hooks)
    : usage_(std::move(shares.usage)),
      disk_(std::make_shared<DiskShare>(std::move(shares.disk))),
      reading_(std::make_shared<Meter>(Meter::Options{.parent = usage_->work})),
      places_(shares.places),
      compiler_(compiler),
      hooks_(std::move(hooks)),
      signals_(usage_->daemon_memory) {
  SetPolicy(std::move(policy));
}

void QuotaChecks::SetPolicy(TenantPolicy policy) {
  policy_ = std::move(policy);
  cache_bytes_ = policy_.quotas.disk ? compiler_.ShrinkCache(*policy_.quotas.disk) : 0;
}

absl::Status QuotaChecks::TakeRequest() {
  if (!policy_.quotas.request_rate) return absl::OkStatus();
  const double rate = *policy_.quotas.request_rate;
  const Clock::time_point now = Clock::now();
  if (now >= window_end_) {
    window_end_ = now + std::chrono::seconds(1);
    window_requests_ = 0;
  }
  ++window_requests_;
  const double burst = std::max(rate, 1.0);
  const std::chrono::duration<double> elapsed = now - std::exchange(spent_at_, now);
  spent_ = std::clamp(spent_ - elapsed.count() * rate, 0.0, burst);
  if (spent_ + 1 <= burst) {
    ++spent_;
    return absl::OkStatus();
  }
  return QuotaExceeded(
      {"request_rate", rate, std::max(spent_ + 1, static_cast<double>(window_requests_))},
      "too many requests a second", "wait a moment, and try again");
}

uint64_t QuotaChecks::recent_requests() const {
  return Clock::now() < window_end_ ? window_requests_ : 0;
}

absl::Status QuotaChecks::CheckNewHandle() const {
  return CheckCount("handles", policy_.quotas.handles, handles(),
                    "too many sessions, data, modules and graphs", "free or remove some");
}

absl::Status QuotaChecks::CheckNewJob(uint64_t unfinished) const {
  WEFT_RETURN_IF_ERROR(CheckMemory(*usage_->work, "another job", 0));
  return CheckCount("queued_jobs", policy_.quotas.queued_jobs, unfinished,
                    "too many unfinished jobs", "wait for some, or cancel them");
}

absl::Status QuotaChecks::CheckModule(const Module& module) const {
  return CheckNativeCode(FindNativeCode(module));
}

absl::Status QuotaChecks::CheckNativeCode(const absl::Status& found) const {
  return policy_.native_code ? absl::OkStatus() : found;
}

uint64_t QuotaChecks::daemon_bytes() const {
  signals_.Set(hooks_.count_signal_bytes());
  return usage_->daemon_memory->used();
}

absl::Status QuotaChecks::CheckMemory(const Meter& meter, std::string_view what,
                                      uint64_t more) const {
  signals_.Set(hooks_.count_signal_bytes());
  const auto fits = [&] { return meter.used() + more <= meter.limit(); };
  if (fits()) return absl::OkStatus();
  hooks_.empty_caches();
  return fits() ? absl::OkStatus() : meter.Refusal(what);
}

absl::Status QuotaChecks::CheckDaemonMemory(std::string_view what, uint64_t more) const {
  return CheckMemory(*usage_->daemon_memory, what, more);
}

absl::Status QuotaChecks::CheckTiles(const Layout& layout) const {
  const uint32_t pieces = layout.PieceCount();
  return CheckDaemonMemory(pieces > 1 ? absl::StrCat("data of ", pieces, " tiles") : "more data",
                           HeapBytesOfData(pieces, places_));
}

absl::StatusOr<Charge> QuotaChecks::ChargeForValue(const Layout& layout) const {
  if (layout.PieceCount() <= 1) return Charge();
  const uint64_t bytes = layout.PieceCount() * sizeof(std::shared_ptr<void>);
  // One read is always allowed, so that no limit keeps a tenant from its own data.
  if (reading_->used() == 0) return reading_->Take(bytes);
  return reading_->TryTake(bytes, "another read of tiled data");
}

absl::Status QuotaChecks::MakeRoomOnDisk(uint64_t bytes, std::string_view what) {
  WEFT_RETURN_IF_ERROR(FitDiskQuota(bytes, what));
  if (bytes == 0 && !policy_.quotas.disk && policy_.quotas.has_neighbours && disk_->exists()) {
    compiler_.ShrinkCache(Excess(DiskShareLimit(), disk_->Held()));
  }
  return FitDiskShare(bytes, 0, what);
}

absl::Status QuotaChecks::FitDiskQuota(uint64_t bytes, std::string_view what) {
  if (!policy_.quotas.disk) return absl::OkStatus();
  const uint64_t limit = *policy_.quotas.disk;
  if (bytes > 0 && disk_bytes() + bytes <= limit) return absl::OkStatus();
  const auto fits = [&] {
    cache_bytes_ = compiler_.ShrinkCache(limit - disk_->stored() - bytes);
    return disk_bytes() + bytes <= limit;
  };
  if (const uint64_t excess = Excess(disk_->stored() + bytes, limit)) hooks_.drop_results(excess);
  if (disk_->stored() + bytes <= limit) {
    if (fits()) return absl::OkStatus();
    hooks_.empty_caches();
    if (fits()) return absl::OkStatus();
    hooks_.drop_results(disk_bytes() + bytes - limit);
    if (disk_bytes() + bytes <= limit) return absl::OkStatus();
  }
  return NoRoomOnDisk(limit, disk_bytes(), bytes, what);
}

uint64_t QuotaChecks::DiskShareLimit() const {
  return disk_->Left() / (!policy_.quotas.disk && policy_.quotas.HasDefault("disk") ? 2 : 1);
}

absl::Status QuotaChecks::FitDiskShare(uint64_t more_stored, uint64_t more_named,
                                       std::string_view what) const {
  if (!policy_.quotas.has_neighbours || !disk_->exists()) return absl::OkStatus();
  const uint64_t held = disk_->Held(more_stored, more_named);
  if (held == disk_->Held()) return absl::OkStatus();
  const uint64_t limit = DiskShareLimit();
  const uint64_t excess = Excess(held, limit);
  if (excess == 0) return absl::OkStatus();
  // Drop old results only if that helps. It doesn't if named data has reserved the same space.
  if (disk_->stored() + more_stored >= disk_->named() + more_named + excess) {
    hooks_.drop_results(excess);
    if (disk_->Held(more_stored, more_named) <= limit) return absl::OkStatus();
  }
  return NoRoomOnDisk(limit, disk_->Held(), more_stored + more_named, what);
}

absl::Status QuotaChecks::CheckRoomToName(std::string_view name, const Layout& layout,
                                          const Layout* replaced) const {
  const uint64_t bytes = Excess(NamedBytes(layout), replaced ? NamedBytes(*replaced) : 0);
  if (!disk_->exists() || bytes == 0) return absl::OkStatus();
  const std::string what = "data " + check::Quote(name);
  const std::optional<uint64_t> quota = policy_.quotas.disk;
  absl::Status room =
      quota && disk_->named() + bytes > *quota
          ? NoRoomOnDisk(*quota, std::max(disk_->named(), disk_bytes()), bytes, what)
          : FitDiskShare(0, bytes, what);
  return room.ok() ? room : WithDetails(std::move(room), {.data = std::string(name)});
}

std::shared_ptr<void> QuotaChecks::ReserveDisk(const Layout& layout) const {
  const uint64_t bytes = NamedBytes(layout);
  disk_->Set(disk_->stored(), disk_->named() + bytes);
  return std::shared_ptr<DiskShare>(disk_.get(), [disk = disk_, bytes](DiskShare*) {
    disk->Set(disk->stored(), disk->named() - bytes);
  });
}

}  // namespace weft::api
