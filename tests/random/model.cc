#include "tests/random/model.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/transport/error.h"
#include "tests/random/interpreter.h"

namespace weft::test {
namespace {

using Value = Piece::Value;

template <typename... Details>
absl::Status Fault(std::string_view kind, const Details&... details) {
  return absl::InternalError(absl::StrCat(kind, "\n", details...));
}

absl::Status Compare(std::string_view name, const client::Array& actual, const Dense& expected) {
  const Dense value = Decode(actual.layout, actual.bytes);
  if (value == expected) return absl::OkStatus();
  if (value.shape != expected.shape || value.size() != expected.size()) {
    return Fault("wrong shape", name, " is ", client::LayoutName(actual.layout));
  }
  const auto [is, should_be] = std::ranges::mismatch(value.elements, expected.elements);
  return Fault("wrong value", "element ", is - value.elements.begin(), " of ", name, " is ", *is,
               ", not ", *should_be);
}

absl::Status CheckRefusal(const absl::Status& refusal, const Objections& objections) {
  const uint64_t blamed = client::ErrorOf(refusal).job_id();
  const bool expected = blamed != 0 ? objections.culprits.contains(blamed) &&
                                          refusal.message().contains(absl::StrCat("job ", blamed))
                                    : !objections.flaw.empty();
  if (expected && (absl::IsFailedPrecondition(refusal) || absl::IsInvalidArgument(refusal))) {
    return absl::OkStatus();
  }
  return Fault("refused without cause", refusal.message(), "\nit may blame the jobs [",
               absl::StrJoin(objections.culprits, ", "), "]");
}

absl::Status CheckValues(const client::JobResult& job, const Meaning& meaning, bool interrupted) {
  if (job.emits.size() > meaning.emits.size() ||
      (job.emits.size() < meaning.emits.size() && !interrupted)) {
    return Fault("wrong emits", job.emits.size(), " came, not ", meaning.emits.size());
  }
  absl::Status status;
  for (size_t at = 0; at < job.emits.size(); ++at) {
    status.Update(Compare(absl::StrCat("emit ", at, " (", job.emits[at].name, ")"),
                          job.emits[at].value, meaning.emits[at]));
  }
  if (job.state != v1::SUCCEEDED) return status;
  for (const auto& [name, value] : meaning.outputs) {
    if (!job.outputs.contains(name)) return Fault("missing output", name);
    status.Update(Compare(name, job.outputs.at(name), value));
  }
  return status;
}

// The stores that may follow the job.
absl::StatusOr<std::vector<Store>> Successors(const Store& store, Meaning meaning,
                                              Model::Hazards hazards,
                                              const client::JobResult& job) {
  const std::string_view message = job.status.message();
  const bool interrupted =
      (job.state == v1::CANCELLED && hazards.cancelled) ||
      (job.state == v1::FAILED && hazards.worker_killed && message.contains("the worker died"));
  if (job.state == v1::REFUSED) {
    if (absl::Status status = CheckRefusal(job.status, meaning.objections); !status.ok())
      return status;
    return std::vector{store};
  }
  if (meaning.objections.MustRefuse()) {
    if (interrupted && job.emits.empty()) return std::vector{store};
    return Fault("not refused", meaning.objections.needs_failed ? "it needs failed data"
                                                                : meaning.objections.flaw);
  }
  const bool as_meant = meaning.passes_limit
                            ? job.state == v1::FAILED && message.contains("passed its limit")
                            : job.state == v1::SUCCEEDED;
  if (!as_meant && !interrupted) {
    return Fault("wrong end", v1::JobState_Name(job.state), " ", message,
                 meaning.passes_limit ? "; a loop should pass its limit" : "");
  }
  if (absl::Status status = CheckValues(job, meaning, interrupted); !status.ok()) return status;
  if (job.state == v1::SUCCEEDED) return std::vector{std::move(meaning.after_success)};
  return std::move(meaning.after_failure);
}

std::string KeyOf(const Store& store) {
  std::string key;
  for (const auto& [name, data] : store) {
    key += Encode(data.layout, data.array);
    for (const Piece& piece : data.pieces)
      absl::StrAppend(&key, static_cast<int>(piece.value), piece.suspect);
    absl::StrAppend(&key, "[", absl::StrJoin(data.culprits, " "), "]");
  }
  return key;
}

bool IsValid(const v1::Instance& instance) { return instance.state() != v1::Instance::INVALID; }

}  // namespace

absl::Status Model::Keep(const std::function<absl::Status(Store&)>& agrees) {
  absl::Status first_fault;
  std::vector<Store> kept;
  for (Store& store : stores_) {
    const absl::Status status = agrees(store);
    first_fault.Update(status);
    if (status.ok()) kept.push_back(std::move(store));
  }
  stores_ = std::move(kept);
  return stores_.empty() ? first_fault : absl::OkStatus();
}

void Model::Declared(const std::string& name, const v1::Layout& layout) {
  for (Store& store : stores_) store.insert_or_assign(name, Data(layout));
}

void Model::Froze(const std::string& name) {
  for (Store& store : stores_) store.at(name).frozen = true;
}

absl::Status Model::Uploaded(const std::string& name, std::string_view bytes,
                             const absl::Status& answer) {
  return Keep([&](Store& store) {
    Data& data = store.at(name);
    if (!answer.ok()) return CheckRefusal(answer, {.flaw = data.frozen ? "frozen" : ""});
    if (data.frozen) return Fault("not refused", "an upload to ", name, ", which is frozen");
    data.Set(Decode(data.layout, bytes));
    return absl::OkStatus();
  });
}

absl::Status Model::Downloaded(const std::string& name,
                               const absl::StatusOr<client::Array>& answer) {
  return Keep([&](Store& store) {
    Data& data = store.at(name);
    Objections objections;
    for (Piece& piece : data.pieces) {
      if (piece.value == Value::kNone) objections.flaw = "no value";
      objections.needs_failed |= piece.value == Value::kFailed;
      if (piece.suspect || piece.value == Value::kFailed) objections.culprits = data.culprits;
      if (answer.ok()) piece.suspect = false;
    }
    if (!answer.ok()) return CheckRefusal(answer.status(), objections);
    if (objections.MustRefuse()) return Fault("not refused", "a download of ", name);
    return Compare(name, *answer, data.array);
  });
}

absl::Status Model::Inspected(const v1::DataInfo& answer) {
  return Keep([&](Store& store) {
    Data& data = store.at(answer.name());
    bool may_be_failed = false;
    for (size_t number = 0; number < data.pieces.size(); ++number) {
      Piece& piece = data.pieces[number];
      const bool valid = std::ranges::any_of(answer.pieces(number).instances(), IsValid);
      if (piece.suspect && !valid && piece.value == Value::kSome) piece.value = Value::kFailed;
      if (valid || !answer.has_failure() || piece.value == Value::kFailed) piece.suspect = false;
      may_be_failed |= piece.suspect || piece.value == Value::kFailed;
      if (valid != (piece.value == Value::kSome) ||
          (piece.value == Value::kFailed && !answer.has_failure())) {
        return Fault("wrong state", "piece ", number, " of ", answer.name(),
                     valid ? " has a value" : " has no value, and isn't failed");
      }
    }
    if (answer.has_failure() &&
        !(may_be_failed && data.culprits.contains(answer.failure().job_id()))) {
      return Fault("wrong state", answer.name(), " is failed: ", answer.failure().message());
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<int64_t> Model::Ran(const v1::Graph& graph, const v1::RunOptions& options,
                                   Hazards hazards, const client::JobResult& answer) {
  const bool failed = answer.state == v1::FAILED || answer.state == v1::CANCELLED;
  int64_t launches = 0;
  absl::Status first_fault;
  std::set<std::string> seen;
  for (const Store& store : std::exchange(stores_, {})) {
    Meaning meaning = Interpret(graph, options, store, failed ? answer.id : 0);
    if (options.atomic()) meaning.after_failure = {store};
    launches = std::max(launches, meaning.launches);
    absl::StatusOr<std::vector<Store>> next =
        Successors(store, std::move(meaning), hazards, answer);
    first_fault.Update(next.status());
    for (Store& successor : std::move(next).value_or(std::vector<Store>())) {
      if (seen.insert(KeyOf(successor)).second) stores_.push_back(std::move(successor));
    }
  }
  if (!stores_.empty()) return launches;
  return absl::InternalError(
      absl::StrCat(first_fault.message(), "\nin run ", answer.tag, ", job ", answer.id));
}

absl::Status CheckCoherence(const v1::DataInfo& data) {
  for (const v1::Piece& piece : data.pieces()) {
    const auto count = [&](v1::Instance::State state) {
      return std::ranges::count(piece.instances(), state, &v1::Instance::state);
    };
    const auto lacks_memory = [&](const v1::Instance& instance) {
      return IsValid(instance) && !instance.allocated() && data.bytes() > 0;
    };
    const int64_t valid = std::ranges::count_if(piece.instances(), IsValid);
    if (count(v1::Instance::REDUCTION) > 0 || (count(v1::Instance::MODIFIED) > 0 && valid > 1) ||
        (data.has_value() && valid == 0) || std::ranges::any_of(piece.instances(), lacks_memory)) {
      return Fault("incoherent", data.name(), ": ", piece);
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::test
