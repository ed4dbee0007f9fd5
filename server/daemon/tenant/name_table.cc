#include "server/daemon/tenant/name_table.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/values.h"
#include "server/daemon/tenant/errors.h"
#include "server/daemon/tenant/response_limits.h"
#include "server/daemon/tenant/saved_data.h"

namespace weft::api {
namespace {

constexpr int kMaxInspectedPieces = 16384;

// Returns NAME if `name` is NAME@saved.
std::optional<std::string> ViewedName(std::string_view name) {
  return absl::ConsumeSuffix(&name, kSavedSuffix) ? std::optional<std::string>(name) : std::nullopt;
}

}  // namespace

v1::DataInfo NameTable::Summary(const DataEntry& entry, const DataStatus& status) const {
  v1::DataInfo info;
  info.set_id(entry.id);
  info.set_name(entry.name);
  info.set_session_id(Number(entry.session));
  check::FromLayout(entry.layout, *info.mutable_layout());
  info.set_bytes(entry.layout.bytes());
  info.set_has_value(std::ranges::all_of(status.pieces, &PieceState::HasValue));
  info.set_frozen(status.frozen);
  if (saved_ != nullptr) saved_->Describe(entry, info);
  if (!status.failure.ok()) FromStatus(status.failure, *info.mutable_failure());
  info.set_piece_count(status.pieces.size());
  return info;
}

std::string DataEntry::Label() const { return name.empty() ? absl::StrCat("#", id) : name; }

absl::Status NeedsStateDirectory(const std::string& data) {
  return MakeError(absl::StatusCode::kFailedPrecondition, {.data = data},
                   "this daemon keeps nothing on disk", "start it with --state-dir");
}

absl::Status CheckSaveable(const DataEntry& entry, bool has_disk) {
  if (!has_disk) return NeedsStateDirectory(entry.name);
  if (entry.is_view) {
    return MakeError(
        absl::StatusCode::kFailedPrecondition, {.data = entry.name},
        absl::StrCat(check::Quote(entry.name), " is a saved value, and can only be read"),
        "give the name without @saved");
  }
  if (!entry.name.empty()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, {},
                   absl::StrCat("data ", entry.Label(), " is a session's"),
                   "only named data can be saved");
}

absl::Status NameTable::CheckNewName(const std::string& name) const {
  WEFT_RETURN_IF_ERROR(check::CheckName("data", name));
  const std::optional<std::string> viewed = ViewedName(name);
  if (!viewed) return absl::OkStatus();
  return MakeError(absl::StatusCode::kInvalidArgument, {.data = name},
                   absl::StrCat(check::Quote(name), " stands for the saved value of ",
                                check::Quote(*viewed), ", and can only be read"),
                   "choose another name");
}

absl::StatusOr<Layout> NameTable::Check(const v1::DeclareDataRequest& request) const {
  if (request.name().empty() == (request.session_id() == 0)) {
    return MakeError(absl::StatusCode::kInvalidArgument, {.data = request.name()},
                     "new data needs either a name or a session",
                     "named data stays until it is freed; a session's goes with the session");
  }
  if (!request.name().empty()) WEFT_RETURN_IF_ERROR(CheckNewName(request.name()));
  WEFT_RETURN_IF_ERROR(sessions_.CheckOpen(SessionId{request.session_id()}));
  if (!ids_.contains(request.name())) WEFT_RETURN_IF_ERROR(quota_checks_.CheckNewHandle());
  absl::StatusOr<Layout> layout = check::ToLayout(request.layout());
  if (!layout.ok()) {
    return MakeError(
        layout.status().code(), {.data = request.name()},
        absl::StrCat(request.name().empty() ? "new data" : "data " + check::Quote(request.name()),
                     ": ", layout.status().message()));
  }
  WEFT_RETURN_IF_ERROR(quota_checks_.CheckTiles(*layout));
  if (!request.name().empty()) WEFT_RETURN_IF_ERROR(CheckRoomToName(request.name(), *layout));
  return layout;
}

absl::Status NameTable::CheckRoomToName(const std::string& name, const Layout& layout) const {
  const Entry old = FindName(name);
  return quota_checks_.CheckRoomToName(name, layout, old ? &old->layout : nullptr);
}

absl::StatusOr<NameTable::Entry> NameTable::Declare(const v1::DeclareDataRequest& request,
                                                    bool replace) {
  WEFT_ASSIGN_OR_RETURN(Layout layout, Check(request));
  if (!replace && ids_.contains(request.name())) {
    return MakeError(absl::StatusCode::kAlreadyExists, {.data = request.name()},
                     absl::StrCat("there is already data named ", check::Quote(request.name())),
                     "free it first, or replace it with an upload");
  }
  DataEntry fields = {.id = NewId(),
                      .name = request.name(),
                      .session = SessionId{request.session_id()},
                      .layout = std::move(layout)};
  fields.data = engine_.Declare(fields.Label(), fields.layout);
  if (saved_ != nullptr) saved_->NoteReplaced(fields.name, [] {});
  return Insert(std::move(fields));
}

absl::Status NameTable::CheckNaming(const DataEntry& entry, const std::string& name) const {
  if (entry.removed)
    return MakeError(absl::StatusCode::kNotFound, {},
                     absl::StrCat("data ", entry.Label(), " has been freed"));
  if (!entry.name.empty()) {
    return MakeError(absl::StatusCode::kFailedPrecondition, {.data = entry.name},
                     absl::StrCat("data ", check::Quote(entry.name), " has a name already"),
                     "copy it to a session's data, and name that");
  }
  WEFT_RETURN_IF_ERROR(CheckNewName(name));
  return CheckRoomToName(name, entry.layout);
}

void NameTable::Name(uint64_t id, const std::string& name, EventLoop::Work done) {
  const std::shared_ptr<DataEntry> entry = entries_.at(id);
  entry->name = name;
  entry->session = SessionId::kNone;
  ++removals_;
  TakeName(*entry);
  saved_ != nullptr ? saved_->NoteReplaced(name, std::move(done)) : std::move(done)();
}

NameTable::Entry NameTable::Insert(DataEntry fields, const Snapshot& contents) {
  fields.data = engine_.Declare(fields.Label(), fields.layout, contents);
  return Insert(std::move(fields));
}

NameTable::Entry NameTable::Hide(DataEntry fields, const Snapshot& contents) {
  fields.data = engine_.Declare(fields.Label(), fields.layout, contents);
  fields.removed = true;
  return std::make_shared<DataEntry>(std::move(fields));
}

NameTable::Entry NameTable::Insert(DataEntry fields) {
  const auto entry = std::make_shared<DataEntry>(std::move(fields));
  if (!entry->name.empty()) TakeName(*entry);
  views_ += entry->is_view ? 1 : 0;
  return entries_[entry->id] = entry;
}

void NameTable::TakeName(DataEntry& entry) {
  if (const auto old = ids_.find(entry.name); old != ids_.end())
    Remove(old->second, [](const absl::Status&) {});
  ids_[entry.name] = entry.id;
  if (!entry.is_view) entry.room_on_disk = quota_checks_.ReserveDisk(entry.layout);
}

absl::StatusOr<NameTable::Entry> NameTable::Find(const v1::DataHandle& handle) const {
  if (handle.has_id()) {
    const auto found = entries_.find(handle.id());
    if (found != entries_.end()) return found->second;
    return MakeError(absl::StatusCode::kNotFound, {},
                     absl::StrCat("there is no data #", handle.id()),
                     "it was freed or replaced, or its session ended");
  }
  if (!handle.has_name()) return absl::InvalidArgumentError("give the data's id or its name");
  if (Entry named = FindName(handle.name())) return named;
  if (const std::optional<std::string> viewed = ViewedName(handle.name())) {
    if (Entry view = saved_ != nullptr ? saved_->FindView(*viewed) : nullptr) return view;
    return MakeError(absl::StatusCode::kNotFound, {.data = handle.name()},
                     absl::StrCat(check::Quote(*viewed), " has no saved value"),
                     saved_ != nullptr ? "save it first" : "start the daemon with --state-dir");
  }
  return MakeError(absl::StatusCode::kNotFound, {.data = handle.name()},
                   absl::StrCat("there is no data named ", check::Quote(handle.name())),
                   check::Suggestion(handle.name())
                       .Among(ids_)
                       .Or("store it first, with `weft data put` or an upload"));
}

NameTable::Entry NameTable::FindName(const std::string& name) const {
  const auto found = ids_.find(name);
  return found == ids_.end() ? nullptr : entries_.at(found->second);
}

std::vector<NameTable::Entry> NameTable::Named() const {
  std::vector<Entry> named;
  for (const auto& [id, entry] : entries_) {
    if (entry->IsNamed()) named.push_back(entry);
  }
  return named;
}

absl::StatusOr<std::shared_ptr<void>> NameTable::BeginOperation() const {
  if (operations_ != nullptr) return operations_;
  return MakeError(absl::StatusCode::kUnavailable, {},
                   "the daemon is stopping, with jobs still queued", "try again when it is back");
}

void NameTable::Remove(uint64_t id, Done<absl::Status> done) {
  const std::shared_ptr<DataEntry> entry = std::move(entries_.extract(id).mapped());
  ids_.erase(entry->name);
  ++removals_;
  views_ -= entry->is_view ? 1 : 0;
  entry->removed = true;
  entry->room_on_disk = nullptr;
  engine_.Free(entry->data, std::move(done));
}

void NameTable::EndSession(SessionId session) {
  std::vector<uint64_t> ids;
  for (const auto& [id, entry] : entries_) {
    if (entry->session == session) ids.push_back(id);
  }
  for (const uint64_t id : ids) Remove(id, [](const absl::Status&) {});
}

v1::DataInfo NameTable::Describe(const DataEntry& entry) const {
  return Summary(entry, engine_.Inspect(*entry.data));
}

v1::DataInfo NameTable::Inspect(const DataEntry& entry, uint64_t first_piece) const {
  const DataStatus status = engine_.Inspect(*entry.data);
  v1::DataInfo info = Summary(entry, status);
  size_t bytes = 0;
  for (uint64_t index = first_piece; index < status.pieces.size(); ++index) {
    if (info.pieces_size() == kMaxInspectedPieces || bytes >= kFullResponseBytes) break;
    v1::Piece& piece = *info.add_pieces();
    for (const int64_t at : entry.layout.TileIndex(index)) piece.add_tile(at);
    for (int number = 0; number <= device_count_; ++number) {
      const auto place = static_cast<Place>(number);
      v1::Instance& instance = *piece.add_instances();
      instance.set_place(PlaceName(place));
      instance.set_state(static_cast<v1::Instance::State>(status.pieces[index].At(place)));
      instance.set_allocated(status.pieces[index].allocated.Has(place));
    }
    bytes += piece.ByteSizeLong();
  }
  return info;
}

bool NameTable::NeedsItsSavedValue(const std::string& name) const {
  const Entry entry = FindName(name);
  return entry == nullptr || !engine_.Inspect(*entry->data).failure.ok();
}

// NAME@saved is listed only while NAME has no data, or its data is failed.
v1::ListDataResponse NameTable::List(uint64_t after_id) const {
  if (after_id == 0 && saved_ != nullptr) {
    for (const std::string& name : saved_->NamesWithSavedValues()) {
      if (NeedsItsSavedValue(name) && !ids_.contains(absl::StrCat(name, kSavedSuffix)))
        saved_->FindView(name);
    }
  }
  v1::ListDataResponse response;
  size_t bytes = 0;
  auto next = entries_.upper_bound(after_id);
  for (; next != entries_.end() && response.data_size() < kMaxListed && bytes < kFullResponseBytes;
       ++next) {
    const DataEntry& entry = *next->second;
    if (entry.is_view && !NeedsItsSavedValue(ViewedName(entry.name).value_or(""))) continue;
    bytes += (*response.add_data() = Describe(entry)).ByteSizeLong();
  }
  response.set_more(next != entries_.end());
  return response;
}

}  // namespace weft::api
