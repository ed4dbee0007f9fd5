#include "server/daemon/tenant/value_files.h"

#include <array>
#include <utility>

#include "base/log.h"
#include "server/daemon/check/names.h"
#include "server/daemon/store/array_file.h"

namespace weft::api {
namespace {

using Stage = ValueFile::Stage;
using store::TenantStore;

constexpr absl::Duration kRetryAfter = absl::Seconds(1);
// More files than this share one sync of their whole file system.
constexpr size_t kMostSyncedOneByOne = 16;

// Returns a CommitQueue::Change::files that renames the file to match its mark at that time.
auto Naming(const ValueFiles::File& file) {
  return [file](std::map<uint64_t, bool>& changed) {
    if (file->listed) changed[file->number] = file->changed;
  };
}

}  // namespace

class ValueFiles::FileBacking final : public Backing {
 public:
  FileBacking(ValueFiles& files, File file)
      : files_(files),
        file_(std::move(file)),
        id_(++files.last_owner_),
        directory_(files.disk_.files()) {}

  const File& file() const { return file_; }
  uint64_t id() const { return id_; }

  bool readable() const override { return file_->stage == Stage::kWritten; }
  bool reusable() const override { return IsOwner() && file_->stage != Stage::kFailed; }

  absl::Status Read(HostArray& into) const override {
    const store::FileNames names = store::FileNames::Of(directory_, file_->number);
    return store::ReadArrayFile(
        std::array{names.present, names.changed, names.part}, file_->layout, file_->checksum,
        [&](uint64_t offset, std::string_view bytes) { into.Write(offset, bytes); });
  }

  void BeforeChange(EventLoop::Work go) override {
    IsOwner() ? files_.MarkChanged(file_, std::move(go)) : std::move(go)();
  }

  void NoChange() override {
    if (IsOwner()) files_.MarkPresent(file_);
  }

 private:
  bool IsOwner() const { return file_->owner == id_; }

  ValueFiles& files_;
  const File file_;
  const uint64_t id_;
  const std::string directory_;  // Read may outlast `files_`.
};

ValueFiles::File ValueFiles::Adopt(ValueFile file) {
  // The last reference can go on any thread.
  const auto remove = [this, &loop = loop_, alive = std::weak_ptr(alive_)](ValueFile* gone) {
    loop.Post([this, alive, file = std::unique_ptr<ValueFile>(gone)] {
      if (alive.expired()) return;
      Charge(*file, 0);
      if (file->number == 0 || file->stage == Stage::kEmpty) return;
      if (removals_.empty()) AfterRemovals([] {});
      removals_.push_back(file->number);
    });
  };
  return {new ValueFile(std::move(file)), remove};
}

ValueFiles::File ValueFiles::New(const Layout& layout) { return Adopt({++last_number_, layout}); }

ValueFiles::File ValueFiles::Recover(const store::DataRecord& record, const Layout& layout) {
  Skip(record.file);
  File file = Adopt({.number = record.file,
                     .layout = layout,
                     .stage = Stage::kWritten,
                     .checksum = record.checksum,
                     .listed = record.file != 0,
                     .changed = record.changed});
  ChargeInFull(*file);
  return file;
}

std::shared_ptr<Backing> ValueFiles::Own(const File& file) {
  auto backing = std::make_shared<FileBacking>(*this, file);
  file->owner = backing->id();
  return backing;
}

std::shared_ptr<Backing> ValueFiles::View(const File& file) {
  return std::make_shared<FileBacking>(*this, file);
}

const ValueFiles::File& ValueFiles::FileOf(const Backing& backing) {
  return dynamic_cast<const FileBacking&>(backing).file();
}

void ValueFiles::ChargeInFull(ValueFile& file) {
  Charge(file, file.number == 0 ? 0 : store::ArrayFileBytes(file.layout));
}

void ValueFiles::Reserve(ValueFile& file, uint64_t bytes, const std::string& label, bool is_named) {
  const auto fit = is_named ? &QuotaChecks::FitDiskQuota : &QuotaChecks::MakeRoomOnDisk;
  if (bytes > 0) file.failure = (quota_checks_.*fit)(bytes, "data " + check::Quote(label));
  if (file.failure.ok()) return Charge(file, bytes);
  file.failure = WithDetails(std::move(file.failure), {.data = label});
  file.stage = Stage::kFailed;
}

void ValueFiles::Write(std::vector<Writing> files) {
  struct Outcome {
    File file;
    absl::StatusOr<uint32_t> checksum = 0;
  };
  std::erase_if(files,
                [](const Writing& writing) { return writing.file->stage == Stage::kFailed; });
  if (files.empty()) return;
  const auto outcomes = std::make_shared<std::vector<Outcome>>();
  for (const Writing& writing : files) {
    writing.file->stage = Stage::kWriting;
    outcomes->push_back({writing.file});
  }
  disk_.DoInBackground(
      [outcomes, files = std::move(files)](TenantStore& store) mutable {
        const bool one_by_one = files.size() <= kMostSyncedOneByOne;
        for (size_t index = 0; index < files.size(); ++index) {
          const ValueFile& file = *files[index].file;
          const HostArray value = std::exchange(files[index].value, {});
          (*outcomes)[index].checksum = store::WriteArrayFile(
              store.NamesOf(file.number).part, file.layout, /*sync=*/one_by_one,
              [&](uint64_t offset, std::span<char> out) { value.Read(offset, out); });
        }
        return one_by_one ? absl::OkStatus() : store::SyncFileSystem(store.files());
      },
      [this, outcomes](const absl::Status& synced) {
        for (const auto& [file, checksum] : std::exchange(*outcomes, {})) {
          file->failure = synced.ok() ? checksum.status() : synced;
          file->stage = file->failure.ok() ? Stage::kWritten : Stage::kFailed;
          file->checksum = checksum.value_or(0);
          if (!file->failure.ok()) Charge(*file, 0);
          for (EventLoop::Work& waiter : std::exchange(file->waiters, {})) std::move(waiter)();
        }
      });
}

void ValueFiles::WhenWritten(std::span<const File> files, EventLoop::Work then) {
  const auto wait = std::make_shared<std::pair<size_t, EventLoop::Work>>(1, std::move(then));
  const auto count_down = [wait] {
    if (--wait->first == 0) std::exchange(wait->second, nullptr)();
  };
  for (const File& file : files) {
    if (file->stage == Stage::kWritten || file->stage == Stage::kFailed) continue;
    ++wait->first;
    file->waiters.emplace_back(count_down);
  }
  count_down();
}

void ValueFiles::MarkChanged(const File& file, EventLoop::Work done) {
  file->changed = true;
  if (!file->listed) return std::move(done)();
  commits_.Add({.files = Naming(file),
                .done = [this, file, done = std::move(done)](const absl::Status& status) mutable {
                  if (status.ok()) return std::move(done)();
                  // Going ahead would let the next daemon mistake the old value for the new.
                  Log(LogLevel::kError, "change_held_up",
                      {{"tenant", quota_checks_.policy().name}, {"why", status.message()}});
                  const uint64_t retry = ++last_retry_;
                  retries_[retry] = loop_.After(
                      kRetryAfter, [this, retry, file, done = std::move(done)]() mutable {
                        file->changed ? MarkChanged(file, std::move(done)) : std::move(done)();
                        retries_.erase(retry);
                      });
                }});
}

void ValueFiles::MarkPresent(const File& file) {
  if (std::exchange(file->changed, false) && file->listed) commits_.Add({.files = Naming(file)});
}

void ValueFiles::AfterRemovals(EventLoop::Work then) {
  loop_.Post([this, alive = std::weak_ptr(alive_), then = std::move(then)]() mutable {
    if (alive.expired()) return;
    disk_.Do(
        [files = std::exchange(removals_, {})](TenantStore& store) {
          store.RemoveFiles(files);
          return absl::OkStatus();
        },
        [then = std::move(then)](const absl::Status&) mutable { std::move(then)(); });
  });
}

}  // namespace weft::api
