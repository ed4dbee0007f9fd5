#include "core/coherence/instances.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

// A copy into memory that a task has just used must wait for that task. So the pieces of the most
// recent tasks are evicted last.
constexpr uint32_t kRecentTasks = 4;
constexpr int kVictimsConsidered = 32;

}  // namespace

Instances::Instances(const PlanRequest& request, const PieceTable& pieces, const Future& future,
                     PlanBuilder& builder, bool staged)
    : request_(request),
      pieces_(pieces),
      future_(future),
      builder_(builder),
      staged_(staged),
      place_count_(request.device_budgets.size() + 1),
      records_(pieces.size()),
      slots_(pieces.size() * place_count_),
      caches_(place_count_) {
  for (size_t number = 0; number < place_count_; ++number) {
    const auto place = static_cast<Place>(number);
    scratch_.emplace_back(builder, place,
                          IsCached(place) ? request.device_budgets[DeviceIndex(place)]
                                          : std::numeric_limits<uint64_t>::max());
  }
  for (uint32_t number = 0; number < pieces.size(); ++number) {
    const PieceId piece{number};
    if (!pieces.IsStored(piece)) {
      Restart(piece);
    } else if (request.entry[piece].value == EntryState::Value::kSome) {
      records_[piece].origin = Origin::kEntry;
    } else if (request.entry[piece].value == EntryState::Value::kFailed) {
      records_[piece].lack = Value::kFailed;
    }
  }
}

Instances::Value Instances::ValueOf(PieceId piece) const {
  const Record& record = records_[piece];
  if (!record.replaced) record.consulted = true;
  if (record.origin == Origin::kInitialValue) return ValueOf(*pieces_[piece].initial_value);
  return record.state.HasValue() || record.origin != Origin::kNone ? Value::kSome : record.lack;
}

absl::Status Instances::NoValue(PieceId piece, std::string_view verb) const {
  const Graph& graph = request_.graph;
  const std::optional<TaskId> task = builder_.task();
  ErrorDetails details = task ? graph.DetailsAt(*task)
                              : ErrorDetails{graph.variables[pieces_[piece].ref.variable].location};
  details.data = pieces_.Name(piece);
  const std::string use = absl::StrCat(task ? graph.TaskLabel(*task) : "the job", " ", verb, " \"",
                                       details.data, "\", which ");
  const auto refuse = [&](std::string_view reason, std::string_view advice) {
    return MakeError(absl::StatusCode::kFailedPrecondition, details, absl::StrCat(use, reason),
                     advice);
  };
  const PieceId source = pieces_[piece].initial_value.value_or(piece);
  if (const auto failure = request_.failures.find(source);
      ValueOf(piece) == Value::kFailed && failure != request_.failures.end()) {
    details.job = DetailsOf(failure->second).job;
    return refuse(absl::StrCat("is failed: ", failure->second.message()),
                  "overwrite it, or upload it again");
  }
  if (ValueOf(piece) == Value::kOnSomePaths) {
    return refuse("has no value yet if a branch or a loop is skipped",
                  "give it one under data (fill, values or file), or write it before them");
  }
  return refuse(
      "has no value yet",
      pieces_.IsStored(source)
          ? "upload one, or write it in an earlier task"
          : "give it one under data (fill, values or file), or write it in an earlier task");
}

absl::StatusOr<std::vector<BufferId>> Instances::Acquire(Place place, std::span<const Want> wants,
                                                         std::span<const Temporary> temporaries) {
  std::optional<std::vector<BufferId>> buffers = Reserve(place, wants, temporaries);
  if (!buffers) {
    // The pieces that were already there may have fragmented the memory.
    Unpin(place);
    while (EvictOne(place)) {
    }
    scratch_[Number(place)].Rewind();
    buffers = Reserve(place, wants, temporaries);
  }
  if (!buffers) return DoesNotFit(place, wants, temporaries);
  for (const Want& want : wants) {
    if (want.value) WEFT_RETURN_IF_ERROR(MakeValid(want.piece, place));
  }
  return *std::move(buffers);
}

absl::StatusOr<BufferId> Instances::AcquireValue(PieceId piece, Place place) {
  const Want want{piece};
  WEFT_RETURN_IF_ERROR(Acquire(place, {&want, 1}).status());
  return BufferAt(piece, place);
}

void Instances::Release(BufferId temporary) {
  scratch_[Number(builder_.plan().PlaceOf(temporary))].GiveBack(temporary);
}

void Instances::Wrote(PieceId piece, Place place) {
  Assume(piece, place);
  // The current block becomes the next instruction.
  uint32_t& first_write = records_[piece].first_write;
  first_write = std::min<uint32_t>(first_write, builder_.plan().program.size());
}

void Instances::Assume(PieceId piece, Place place) {
  LoseValue(piece, Value::kNone);
  records_[piece].state.WrittenAt(place);
  records_[piece].written_at = place;
}

void Instances::LoseValue(PieceId piece, Value value) {
  Record& record = records_[piece];
  record.state.LoseValue();
  record.origin = Origin::kNone;
  record.lack = value;
  record.written = record.replaced = true;
  NoteChange(piece);
}

void Instances::Restart(PieceId piece) {
  LoseValue(piece, Value::kNone);
  if (pieces_[piece].initial_value) {
    records_[piece].origin = Origin::kInitialValue;
  } else if (!request_.graph.variables[pieces_[piece].ref.variable].fill.empty()) {
    records_[piece].origin = Origin::kFill;
  }
}

void Instances::ZeroUnlessSet(PieceId piece) {
  if (ValueOf(piece) == Value::kSome) return;
  LoseValue(piece, Value::kNone);
  records_[piece].origin = Origin::kZeros;
}

void Instances::StartFromInput(PieceId piece, BufferId input) {
  LoseValue(piece, Value::kNone);
  records_[piece].origin = Origin::kInput;
  inputs_[piece] = input;
}

void Instances::StartFromCarried() {
  for (PieceId piece{}; piece < records_.NextId(); piece = PieceId{Number(piece) + 1}) {
    const std::optional<PieceId> source = pieces_[piece].carried;
    if (!source || pieces_[piece].bytes == 0 || ValueOf(*source) != Value::kSome) continue;
    LoseValue(piece, Value::kNone);
    records_[piece].origin = Origin::kCarried;
  }
}

void Instances::Retire(PieceId piece) {
  LoseValue(piece, Value::kNone);
  records_[piece].state.allocated.ForEach([&](Place place) { Free(piece, place); });
}

void Instances::EvictAll() {
  for (size_t number = 1; staged_ && number < place_count_; ++number) {
    const auto place = static_cast<Place>(number);
    Unpin(place);
    while (EvictOne(place)) {
    }
  }
}

absl::Status Instances::Keep(Want want, Place place) {
  // Together at one end, the kept instances leave the rest of the memory in one range.
  scratch_[Number(place)].Rewind();
  caches_[Number(place)].kept.insert(want.piece);
  return Acquire(place, {&want, 1}).status();
}

void Instances::ReleaseKept() {
  for (Cache& cache : caches_) {
    cache.pinned.insert(cache.pinned.end(), cache.kept.begin(), cache.kept.end());
    cache.kept.clear();
  }
}

absl::StatusOr<std::vector<StateChange>> Instances::EndPhase() {
  std::vector<StateChange> changes;
  for (const PieceId piece : changed_) {
    Record& record = records_[piece];
    if (ValueOf(piece) == Value::kSome && (staged_ || !record.state.HasValue())) {
      WEFT_RETURN_IF_ERROR(AcquireValue(piece, Place::kHost).status());
    }
    const PlaceSet valid =
        staged_ ? record.state.valid & PlaceSet(Place::kHost) : record.state.valid;
    changes.push_back({piece, record.written, valid, valid.size() == 1,
                       std::exchange(record.first_write, kUnwritten)});
    record.changed = record.written = false;
  }
  changed_.clear();
  return changes;
}

void Instances::Describe(PlannedJob& job) const {
  for (const std::optional<StoredInstance>& instance : stored_) {
    if (instance) job.instances.push_back(*instance);
  }
  for (PieceId piece{}; pieces_.IsStored(piece); piece = PieceId{Number(piece) + 1}) {
    if (records_[piece].consulted) job.consulted.push_back(piece);
  }
  for (const Scratch& scratch : scratch_) {
    if (const std::optional<RegionId> region = scratch.region()) job.scratch.push_back(*region);
  }
}

std::vector<PieceAtStop> Instances::AtStop() const {
  std::vector<PieceAtStop> pieces;
  for (PieceId piece{}; piece < records_.NextId(); piece = PieceId{Number(piece) + 1}) {
    const Record& record = records_[piece];
    if (!record.replaced || pieces_[piece].bytes == 0) continue;
    PieceAtStop& found = pieces.emplace_back(piece, pieces_[piece].ref, pieces_.IsStored(piece));
    found.carried = record.origin == Origin::kCarried;
    // A copy that nothing reads may have been pruned, so the value is taken where it was made.
    if (record.origin == Origin::kNone && record.state.HasValue())
      found.value = BufferAt(piece, record.state.CheapestSource(record.written_at));
  }
  return pieces;
}

uint32_t Instances::Now() const {
  const std::optional<TaskId> task = builder_.task();
  return task ? Number(*task) : request_.graph.tasks.size();
}

std::optional<std::vector<BufferId>> Instances::Reserve(Place place, std::span<const Want> wants,
                                                        std::span<const Temporary> temporaries) {
  if (IsCached(place)) {
    Unpin(place);
    Cache& cache = caches_[Number(place)];
    for (const Want& want : wants) {
      if (auto entry = cache.next_uses.extract(want.piece)) {
        cache.by_next_use.erase({entry.mapped(), want.piece});
      }
      cache.pinned.push_back(want.piece);
      records_[want.piece].last_use = Now();
    }
  }
  for (const Want& want : wants) {
    if (!Allocate(want.piece, place)) return std::nullopt;
  }
  std::vector<BufferId> buffers;
  for (const Temporary& temporary : temporaries) {
    const std::optional<BufferId> buffer = TakeScratch(place, temporary.bytes, temporary.name);
    if (!buffer) {
      for (const BufferId taken : buffers) Release(taken);
      return std::nullopt;
    }
    buffers.push_back(*buffer);
  }
  return buffers;
}

bool Instances::Allocate(PieceId piece, Place place) {
  if (Slot(piece, place)) return true;
  const uint64_t bytes = pieces_[piece].bytes;
  if (pieces_.IsStored(piece) && !IsCached(place)) {
    const RegionId region = builder_.plan().regions.Add({place, bytes});
    stored_.resize(Number(region) + 1);
    stored_[region] = {piece, place, region};
    Slot(piece, place) = builder_.AddBuffer({region, 0, bytes, pieces_.Name(piece)});
  } else {
    Slot(piece, place) = TakeScratch(place, bytes, pieces_.Name(piece));
  }
  if (!Slot(piece, place)) return false;
  records_[piece].state.allocated.Add(place);
  return true;
}

std::optional<BufferId> Instances::TakeScratch(Place place, uint64_t bytes,
                                               const std::string& name) {
  while (true) {
    if (const std::optional<BufferId> buffer = scratch_[Number(place)].Take(bytes, name))
      return buffer;
    if (!EvictOne(place)) return std::nullopt;
  }
}

absl::Status Instances::DoesNotFit(Place place, std::span<const Want> wants,
                                   std::span<const Temporary> temporaries) const {
  uint64_t total = 0;
  std::vector<std::string> sizes;
  const auto add = [&](std::string_view name, uint64_t bytes) {
    total += RoundUp(bytes, kBufferAlignment);
    sizes.push_back(absl::StrCat(name, ": ", bytes));
  };
  for (const Want& want : wants) add(pieces_.Name(want.piece), pieces_[want.piece].bytes);
  for (const Temporary& temporary : temporaries) add(temporary.name, temporary.bytes);
  const std::optional<TaskId> task = builder_.task();
  return MakeError(absl::StatusCode::kResourceExhausted,
                   task ? request_.graph.DetailsAt(*task) : ErrorDetails{},
                   absl::StrCat(task ? request_.graph.TaskLabel(*task) : "the job", " needs ",
                                total, " bytes at once (", absl::StrJoin(sizes, ", "), "), and ",
                                PlaceName(place), " has ", scratch_[Number(place)].limit()),
                   "split the data into tiles, or raise --device-memory");
}

absl::Status Instances::MakeValid(PieceId piece, Place place) {
  Record& record = records_[piece];
  if (record.state.valid.Has(place)) return absl::OkStatus();
  if (ValueOf(piece) != Value::kSome) return NoValue(piece, "reads");
  if (CopyKernelOf(piece) && MustGoByTheHost(piece, place))
    WEFT_RETURN_IF_ERROR(AcquireValue(piece, Place::kHost).status());
  switch (record.origin) {
    case Origin::kEntry:
      if (const Place source = SourceAtEntry(piece, place); source != place && !IsCached(place)) {
        WEFT_ASSIGN_OR_RETURN(const BufferId valid, AcquireValue(piece, source));
        CopyFrom(valid, piece, place);
        NoteChange(piece);
      } else if (IsCached(place)) {
        WEFT_ASSIGN_OR_RETURN(const BufferId source, AcquireValue(piece, Place::kHost));
        CopyFrom(source, piece, place);
      } else {
        stored_[builder_.plan().buffers[BufferAt(piece, place)].region]->valid_at_entry = true;
      }
      break;
    case Origin::kFill:
      builder_.AddSupport(WholeFill(builder_.plan(), BufferAt(piece, place),
                                    {request_.graph.variables[pieces_[piece].ref.variable].fill}));
      break;
    case Origin::kZeros:
      builder_.AddSupport(
          WholeFill(builder_.plan(), BufferAt(piece, place), {std::string(1, '\0')}));
      break;
    case Origin::kInitialValue: {
      WEFT_ASSIGN_OR_RETURN(const BufferId source,
                            AcquireValue(*pieces_[piece].initial_value, Residence(place)));
      CopyFrom(source, piece, place);
      break;
    }
    case Origin::kInput:
      CopyFrom(inputs_.at(piece), piece, place);
      break;
    case Origin::kCarried: {
      WEFT_ASSIGN_OR_RETURN(const BufferId source,
                            AcquireValue(*pieces_[piece].carried, Place::kHost));
      CopyFrom(source, piece, place);
      break;
    }
    case Origin::kNone: {
      const bool by_kernel = CopyKernelOf(piece) && place != Place::kHost;
      CopyFrom(BufferAt(piece, by_kernel ? Place::kHost : record.state.CheapestSource(place)),
               piece, place);
      break;
    }
  }
  record.state.CopiedTo(place);
  if (record.origin != Origin::kEntry) NoteChange(piece);
  return absl::OkStatus();
}

std::optional<KernelId> Instances::CopyKernelOf(PieceId piece) const {
  return request_.graph.variables[pieces_[piece].ref.variable].copy;
}

// A kernel may not be able to reach another device's memory.
bool Instances::MustGoByTheHost(PieceId piece, Place place) const {
  return place != Place::kHost && records_[piece].origin == Origin::kNone;
}

// Where a stored piece's value is to be taken from. It is the place itself if a memcpy in front of
// the plan will do.
Place Instances::SourceAtEntry(PieceId piece, Place place) const {
  const PlaceSet devices = request_.entry[piece].devices;
  if (!CopyKernelOf(piece) || staged_ || devices.Has(place)) return place;
  return place != Place::kHost || devices.empty() ? Place::kHost : devices.First();
}

void Instances::CopyFrom(BufferId source, PieceId piece, Place place) {
  const Place from = builder_.plan().PlaceOf(source);
  if (const std::optional<KernelId> kernel = CopyKernelOf(piece); kernel && from != place) {
    const Layout& layout = request_.graph.variables[pieces_[piece].ref.variable].layout;
    LaunchStep launch = ElementKernel(*kernel, {BufferAt(piece, place)}, source,
                                      pieces_[piece].bytes / layout.type.bytes());
    launch.purpose = LaunchStep::Purpose::kCopy;
    builder_.AddSupport({std::move(launch), place == Place::kHost ? from : place});
    return;
  }
  builder_.AddSupport(
      WholeCopy(builder_.plan(), CopyStep::Purpose::kCoherence, source, BufferAt(piece, place)));
}

void Instances::NoteChange(PieceId piece) {
  if (pieces_.IsStored(piece) && !std::exchange(records_[piece].changed, true))
    changed_.push_back(piece);
}

void Instances::Unpin(Place place) {
  Cache& cache = caches_[Number(place)];
  for (const PieceId piece : cache.pinned) {
    if (cache.kept.contains(piece)) continue;
    const uint32_t next_use = future_.NextUse(piece, records_[piece].last_use);
    if (Slot(piece, place) && cache.next_uses.emplace(piece, next_use).second) {
      cache.by_next_use.emplace(next_use, piece);
    }
  }
  cache.pinned.clear();
}

bool Instances::EvictOne(Place place) {
  const auto& candidates = caches_[Number(place)].by_next_use;
  if (candidates.empty()) return false;
  PieceId victim = candidates.rbegin()->second;
  auto candidate = candidates.rbegin();
  for (int seen = 0; seen < kVictimsConsidered && candidate != candidates.rend();
       ++seen, ++candidate) {
    if (records_[candidate->second].last_use + kRecentTasks < Now()) {
      victim = candidate->second;
      break;
    }
  }
  Evict(victim, place);
  return true;
}

void Instances::Evict(PieceId piece, Place place) {
  Record& record = records_[piece];
  if (record.state.valid == PlaceSet(place) && record.origin == Origin::kNone) {
    Allocate(piece, Place::kHost);
    CopyFrom(BufferAt(piece, place), piece, Place::kHost);
    record.state.CopiedTo(Place::kHost);
  }
  Free(piece, place);
}

void Instances::Free(PieceId piece, Place place) {
  Cache& cache = caches_[Number(place)];
  if (auto entry = cache.next_uses.extract(piece)) cache.by_next_use.erase({entry.mapped(), piece});
  Release(BufferAt(piece, place));
  Slot(piece, place).reset();
  records_[piece].state.Evicted(place);
}

}  // namespace weft
