// The part of SavedData that tracks each name's saved value, and replaces or removes it.
#include "server/daemon/tenant/saved_data.h"

#include <algorithm>
#include <utility>

#include "server/daemon/check/names.h"
#include "server/daemon/store/array_file.h"
#include "server/daemon/tenant/saved_batch.h"

namespace weft::api {

using check::Quote;
using store::TenantStore;

SavedData::SavedData(EventLoop& loop, Engine& engine, Disk& disk, CommitQueue& commits,
                     QuotaChecks& quota_checks, NameTable& data)
    : loop_(loop),
      engine_(engine),
      disk_(disk),
      commits_(commits),
      quota_checks_(quota_checks),
      data_(data),
      files_(loop, disk, commits, quota_checks) {
  data_.UseSavedData(this);
  engine_.UseBackings([this](const Layout& layout) { return files_.Own(files_.New(layout)); });
}

SavedData::~SavedData() { data_.UseSavedData(nullptr); }

const SavedData::Slot* SavedData::FindSlot(const std::string& name) const {
  const auto found = slots_.find(name);
  return found == slots_.end() ? nullptr : &found->second;
}

absl::StatusOr<SavedData::File> SavedData::SavedValue(const std::string& name) const {
  if (const Slot* slot = FindSlot(name); slot != nullptr && slot->HasSavedValue())
    return slot->saved;
  return MakeError(absl::StatusCode::kFailedPrecondition, {.data = name},
                   absl::StrCat("data ", Quote(name), " has no saved value"), "save it first");
}

// Returns a clause for an error that says where the saved value is, or "" if there is none.
std::string SavedData::WhereSaved(const std::string& name) const {
  if (!SavedValue(name).ok()) return "";
  return absl::StrCat("; its saved value is in ", Quote(absl::StrCat(name, kSavedSuffix)),
                      ", which `weft data restore` goes back to");
}

SavedData::Entry SavedData::FindView(const std::string& name) {
  const absl::StatusOr<File> file = SavedValue(name);
  if (!file.ok()) return nullptr;
  Entry& view = slots_[name].view;
  if (!view) {
    view = data_.Insert({.id = data_.NewId(),
                         .name = absl::StrCat(name, kSavedSuffix),
                         .layout = (*file)->layout,
                         .is_view = true},
                        Snapshot{.backing = files_.View(*file), .frozen = true});
  }
  return view;
}

void SavedData::DropView(Slot& slot) {
  const Entry view = std::exchange(slot.view, nullptr);
  if (view && !view->removed) data_.Remove(view->id, [](const absl::Status&) {});
}

std::vector<std::string> SavedData::NamesWithSavedValues() const {
  std::vector<std::string> names;
  for (const auto& [name, slot] : slots_) {
    if (slot.HasSavedValue()) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

bool SavedData::IsOnDisk(const DataEntry& entry) const {
  const Slot* slot = FindSlot(entry.name);
  if (slot == nullptr || entry.removed) return false;
  const File& file = slot->draft ? slot->draft : slot->saved;
  return file && !file->changed && (slot->draft ? slot->draft_id : slot->saved_id) == entry.id;
}

void SavedData::Describe(const DataEntry& entry, v1::DataInfo& info) const {
  info.set_saved(entry.is_view || (IsOnDisk(entry) && info.has_value()));
  info.set_has_saved_value(SavedValue(entry.name).ok());
}

bool SavedData::HasNothingToSave(const DataEntry& entry) const {
  return IsOnDisk(entry) && !FindSlot(entry.name)->draft;
}

uint64_t SavedData::RoomToSave(const DataEntry& entry) const {
  const uint64_t bytes = store::ArrayFileBytes(entry.layout);
  const Slot* slot = entry.removed ? nullptr : FindSlot(entry.name);
  if (slot == nullptr) return bytes;
  const auto charged = [](const File& file) { return file ? file->charged_bytes : 0; };
  return bytes - std::min(bytes, charged(slot->saved) + charged(slot->draft));
}

void SavedData::Upload(Entry target, std::string name, Layout layout, HostArray value, bool keep,
                       Done<absl::StatusOr<Entry>> done) {
  if (!disk_.fault().ok()) return std::move(done)(disk_.fault());
  const File file = files_.New(layout);
  files_.Reserve(*file, RoomToSave({.name = name, .layout = std::move(layout)}), name);
  files_.Write({{file, value}});
  ValueFiles::WhenWritten({&file, 1},
                          [this, target = std::move(target), name = std::move(name), file,
                           kept = keep ? std::optional(std::move(value)) : std::nullopt,
                           done = std::move(done)]() mutable {
                            if (!file->failure.ok()) return std::move(done)(file->failure);
                            Adopt(target, name, file, std::move(kept), std::move(done));
                          });
}

void SavedData::Restore(const std::string& name, Done<absl::StatusOr<Entry>> done) {
  const Entry present = data_.FindName(name);
  const absl::StatusOr<File> saved = SavedValue(name);
  // Data with no saved value is restored in place, since a job queued earlier may still save it.
  const bool in_place = present && (!saved.ok() || (*saved)->layout == present->layout);
  Adopt(in_place ? present : nullptr, name, /*file=*/nullptr, std::nullopt, std::move(done));
}

// Makes `file`, or the saved value if `file` is null, the value of `target` or of new data. The row
// is committed first, so the change is either on disk before anybody sees it or doesn't happen.
void SavedData::Adopt(const Entry& target, const std::string& name, File file,
                      std::optional<HostArray> value, Done<absl::StatusOr<Entry>> done) {
  using Found = Done<absl::StatusOr<Snapshot>>;
  const uint64_t id = target ? target->id : data_.NewId();
  auto source = [this, target, name, id, file = std::move(file),
                 value = std::move(value)](Found found) mutable {
    InOrder(name, [=, this, found = std::move(found)](BatchPtr batch) mutable {
      const absl::StatusOr<File> chosen = file ? file : SavedValue(name);
      if (!chosen.ok()) return std::move(found)(chosen.status());
      if (target && (target->removed || (*chosen)->layout != target->layout)) {
        return std::move(found)(
            MakeError(absl::StatusCode::kNotFound, {.data = name},
                      absl::StrCat("data ", Quote(name), " has been freed or replaced")));
      }
      CommitAsPresent(
          std::move(batch), name, id, *chosen,
          [this, file = *chosen, value,
           found = std::move(found)](const absl::Status& status) mutable {
            if (!status.ok()) return std::move(found)(status);
            std::move(found)(Snapshot{.backing = files_.Own(file), .value = std::move(value)});
          });
    });
  };
  if (target) {
    return engine_.Replace(target->data, std::move(source),
                           [target, done = std::move(done)](const absl::Status& status) mutable {
                             status.ok() ? std::move(done)(target) : std::move(done)(status);
                           });
  }
  source(
      [this, name, id, done = std::move(done)](const absl::StatusOr<Snapshot>& contents) mutable {
        if (!contents.ok()) return std::move(done)(contents.status());
        const Layout& layout = ValueFiles::FileOf(*contents->backing)->layout;
        std::move(done)(data_.Insert({.id = id, .name = name, .layout = layout}, *contents));
      });
}

void SavedData::CommitAsPresent(BatchPtr batch, const std::string& name, uint64_t id,
                                const File& file, Done<absl::Status> done) {
  const bool was_changed = std::exchange(file->changed, false);
  const uint64_t old_owner = std::exchange(file->owner, 0);
  auto ended = [=, this, done = std::move(done)](const absl::Status& status) mutable {
    if (!status.ok()) file->owner = old_owner;
    if (status.ok() || !was_changed) return std::move(done)(status);
    files_.MarkChanged(file,
                       [status, done = std::move(done)]() mutable { std::move(done)(status); });
  };
  CommitRows(std::move(batch), {{{.name = name, .id = id}, file}}, {.done = std::move(ended)});
}

void SavedData::NoteReplaced(const std::string& name, EventLoop::Work done) {
  const Slot* slot = FindSlot(name);
  // If the name has a draft, its saved value is marked as changed already.
  const File file = slot == nullptr ? nullptr : slot->draft ? slot->draft : slot->saved;
  if (!file) return std::move(done)();
  file->owner = 0;
  files_.MarkChanged(file, std::move(done));
}

void SavedData::NoteFrozen(const DataEntry& entry, Done<absl::Status> done) {
  if (FindSlot(entry.name) == nullptr) return std::move(done)(absl::OkStatus());
  commits_.Add({.rows = [id = entry.id](TenantStore& store) { return store.MarkFrozen(id); },
                .done = std::move(done)});
}

void SavedData::Forget(const Entry& entry, bool failed, Done<absl::Status> done) {
  const std::string name = entry->is_view
                               ? entry->name.substr(0, entry->name.size() - kSavedSuffix.size())
                               : entry->name;
  if (FindSlot(name) == nullptr) return std::move(done)(absl::OkStatus());
  InOrder(name, [this, entry, name, failed, done = std::move(done)](BatchPtr batch) mutable {
    const Slot& slot = slots_[name];
    const Entry successor = data_.FindName(name);
    // A newer save, or an upload that recreated the name, has been committed meanwhile.
    if (entry->is_view ? slot.view != entry : successor && successor->id == slot.saved_id)
      return std::move(done)(absl::OkStatus());
    const bool drops_data = !entry->is_view;
    const bool drops_saved = entry->is_view || !failed || !slot.HasSavedValue();
    CommitQueue::Change change{.rows = [=](TenantStore& store) {
      if (drops_data) WEFT_RETURN_IF_ERROR(store.DropData(name));
      return drops_saved ? store.DropSavedValue(name) : absl::OkStatus();
    }};
    if (drops_data && slot.draft) change.obsolete_files.push_back(slot.draft->number);
    if (drops_saved && slot.saved && (drops_data || slot.saved->changed))
      change.obsolete_files.push_back(slot.saved->number);
    change.done = [=, this, done = std::move(done)](const absl::Status& status) mutable {
      Slot& now = slots_[name];
      if (!status.ok() && entry->is_view) now.view = nullptr;
      if (!status.ok()) return std::move(done)(status);
      const auto drop = [](File& file) {
        if (file) ValueFiles::Unlist(*std::exchange(file, nullptr));
      };
      if (drops_data) {
        drop(now.draft);
        now.saved_id = now.draft_id = 0;
      }
      if (drops_saved) {
        drop(now.saved);
        DropView(now);
      }
      if (!now.saved && !now.draft && now.last_batch.lock() == batch) slots_.erase(name);
      std::move(done)(status);
    };
    commits_.Add(std::move(change));
  });
}

}  // namespace weft::api
