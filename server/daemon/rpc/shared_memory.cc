#include "server/daemon/rpc/shared_memory.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/strings/ascii.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/values.h"
#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/rpc/claims.h"

namespace weft::api {
namespace {

using check::Quote;
using Ranges = google::protobuf::Map<std::string, v1::SharedRange>;

// Each shared slab costs a descriptor in the daemon, and a mapping in the worker.
constexpr size_t kMaxShared = 4096;

absl::Status CheckLocal(const Caller& caller) {
  if (caller.credentials.uid) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, {},
                   "memory can be shared only with a client on the daemon's machine",
                   "connect to its Unix socket");
}

absl::Status Refuse(std::string_view data, std::string_view problem, std::string_view advice) {
  return MakeError(absl::StatusCode::kInvalidArgument, {.data = std::string(data)},
                   absl::StrCat("the shared range of ", Quote(data), " ", problem), advice);
}

absl::Status CheckApart(const Ranges& outputs) {
  std::vector<const Ranges::value_type*> sorted;
  for (const auto& output : outputs) {
    if (output.second.bytes() > 0) sorted.push_back(&output);
  }
  std::ranges::sort(sorted, {}, [](const Ranges::value_type* output) {
    return std::tuple(output->second.memory_id(), output->second.offset());
  });
  const auto overlap = std::ranges::adjacent_find(sorted, [](const auto* first, const auto* next) {
    return first->second.memory_id() == next->second.memory_id() &&
           first->second.offset() + first->second.bytes() > next->second.offset();
  });
  if (overlap == sorted.end()) return absl::OkStatus();
  return Refuse(overlap[0]->first, absl::StrCat("overlaps that of ", Quote(overlap[1]->first)),
                "give each output bytes of its own");
}

// Returns an entry for each of `variables`, or an empty list if there are no ranges.
absl::StatusOr<std::vector<SharedBytes>> FindAll(const SharedMemoryTable& table, const Graph& graph,
                                                 const std::vector<VariableId>& variables,
                                                 const Ranges& ranges) {
  std::vector<SharedBytes> all(ranges.empty() ? 0 : variables.size());
  absl::flat_hash_set<std::string_view> found;
  for (size_t index = 0; index < all.size(); ++index) {
    const Variable& variable = graph.variables[variables[index]];
    const auto range = ranges.find(variable.name);
    if (range == ranges.end()) continue;
    WEFT_ASSIGN_OR_RETURN(all[index], table.Find(range->second, variable.name, variable.layout));
    found.insert(variable.name);
  }
  for (const auto& [name, range] : ranges) {
    if (!found.contains(name)) {
      return Refuse(name, "is for data that the run doesn't return", "list it under outputs too");
    }
  }
  return all;
}

class Lending;

// A tenant's open loans. It is a Tenant::Attachment.
struct OpenLoans {
  absl::flat_hash_map<uint64_t, Lending*> by_id;
};

class Lending final : public Handler {
 public:
  Lending(Caller caller, CallPtr<v1::LendDataRequest, v1::Loan> call, v1::Loan terms,
          std::shared_ptr<void> operation)
      : caller_(std::move(caller)),
        call_(std::move(call)),
        terms_(std::move(terms)),
        operation_(std::move(operation)) {}

  // The data is marked as failed only if the client has gone. If the daemon ends the loan, because
  // it is stopping or the caller has lost access, the data keeps its old value.
  ~Lending() override {
    if (terms_.id() == 0) return;
    caller_.tenant->Attachment<OpenLoans>().by_id.erase(terms_.id());
    if (loan_.abandon && !caller_.tenant->draining() &&
        caller_.authenticator->Recheck(caller_).ok())
      std::move(loan_.abandon)();
  }

  absl::Status Take(absl::StatusOr<Loan> loan) {
    WEFT_RETURN_IF_ERROR(loan.status());
    if (call_->Ended()) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(claim_, Claims::OfThisProcess().Offer(loan->fd, *terms_.mutable_slab()));
    loan_ = *std::move(loan);
    check::FromLayout(loan_.layout, *terms_.mutable_layout());
    terms_.set_slab_bytes(loan_.slab_bytes);
    // A data id is used because it is never reused, even after a restart.
    terms_.set_id(caller_.tenant->data().NewId());
    caller_.tenant->Attachment<OpenLoans>().by_id[terms_.id()] = this;
    call_->Write(terms_);
    return absl::OkStatus();
  }

  void End(std::shared_ptr<Responder<v1::EndLoanResponse>> answer) {
    caller_.tenant->Attachment<OpenLoans>().by_id.erase(terms_.id());
    Loan loan = std::exchange(loan_, {});
    claim_ = nullptr;
    const absl::Status allowed = caller_.authenticator->Recheck(caller_);
    auto ended = [call = call_, answer = std::move(answer),
                  operation = std::move(operation_)](const absl::Status& status) {
      call->Finish(status);
      status.ok() ? answer->Respond(v1::EndLoanResponse()) : answer->Finish(status);
    };
    if (!loan.give_back || !allowed.ok()) return ended(allowed);
    std::move(loan.give_back)(std::move(ended));
  }

 private:
  Caller caller_;
  const CallPtr<v1::LendDataRequest, v1::Loan> call_;
  v1::Loan terms_;
  std::shared_ptr<void> operation_;
  Loan loan_;
  std::shared_ptr<void> claim_;
};

}  // namespace

absl::StatusOr<SharedBytes> SharedMemoryTable::Find(const v1::SharedRange& range,
                                                    std::string_view data,
                                                    const Layout& layout) const {
  const auto found = slabs_.find(range.memory_id());
  if (found == slabs_.end()) {
    return MakeError(absl::StatusCode::kNotFound, {.data = std::string(data)},
                     absl::StrCat("there is no shared memory ", range.memory_id()),
                     "it lasts only as long as its ShareMemory call");
  }
  const SharedSlab& slab = found->second;
  if (range.bytes() != layout.bytes()) {
    return Refuse(data,
                  absl::StrCat("has ", range.bytes(), " bytes, but ", layout.Name(), " takes ",
                               layout.bytes()),
                  "give exactly its size, in its own dtype");
  }
  if (range.offset() > slab.bytes || range.bytes() > slab.bytes - range.offset()) {
    return Refuse(data,
                  absl::StrCat("has ", range.bytes(), " bytes from ", range.offset(),
                               " on, but the memory has ", slab.bytes),
                  "share more memory, or give a smaller offset");
  }
  return SharedBytes{slab.memory, range.offset()};
}

absl::StatusOr<JobOrder> OrderRun(Tenant& tenant, RunnableGraph& graph, v1::RunOptions&& options) {
  if (options.shared_inputs().empty() && options.shared_outputs().empty()) {
    return graph.Order(std::move(options));
  }
  if (IsKept(options)) {
    return MakeError(absl::StatusCode::kInvalidArgument, {},
                     "a job that is detached or has an idempotency key outlasts its client, so it "
                     "can't use shared memory",
                     "send its inputs and outputs as bytes, or keep them as named data");
  }
  const Ranges inputs = options.shared_inputs();
  const Ranges outputs = std::move(*options.mutable_shared_outputs());
  for (const auto& [name, range] : inputs) {
    if (!options.mutable_inputs()->try_emplace(name).second) {
      return Refuse(name, "comes with an input of bytes too", "give one or the other");
    }
  }
  WEFT_ASSIGN_OR_RETURN(JobOrder order, graph.Order(std::move(options)));
  const SharedMemoryTable& table = tenant.Attachment<SharedMemoryTable>();
  const PreparedRun& run = *order.request.run;
  WEFT_ASSIGN_OR_RETURN(order.request.shared_inputs,
                        FindAll(table, run.graph(), run.shape().inputs, inputs));
  WEFT_ASSIGN_OR_RETURN(order.request.shared_outputs,
                        FindAll(table, run.graph(), run.shape().outputs, outputs));
  WEFT_RETURN_IF_ERROR(CheckApart(outputs));
  return order;
}

HandlerOr Serve(const Caller& caller, CallPtr<v1::ShareMemoryRequest, v1::SharedMemory> call) {
  WEFT_RETURN_IF_ERROR(CheckLocal(caller));
  Tenant& tenant = *caller.tenant;
  auto& table = tenant.Attachment<SharedMemoryTable>();
  if (table.size() >= kMaxShared) {
    return MakeError(absl::StatusCode::kResourceExhausted, {},
                     absl::StrCat("the tenant already shares ", kMaxShared, " pieces of memory"),
                     "put several arrays in each");
  }
  v1::SharedMemory response;
  response.set_bytes(call->Read()->bytes());
  WEFT_ASSIGN_OR_RETURN(SharedSlab slab, tenant.engine().ShareMemory(response.bytes()));
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<void> claim,
                        Claims::OfThisProcess().Offer(slab.fd, *response.mutable_memory()));
  slab.bytes = response.bytes();
  response.set_id(table.Add(std::move(slab)));
  HandlerPtr handler = AtCallEnd([&table, id = response.id(), claim] { table.Remove(id); });
  call->Write(std::move(response));
  return handler;
}

HandlerOr Serve(const Caller& caller, CallPtr<v1::LendDataRequest, v1::Loan> call) {
  WEFT_RETURN_IF_ERROR(CheckLocal(caller));
  Tenant& tenant = *caller.tenant;
  const v1::LendDataRequest request = *call->Read();
  const auto& devices = tenant.machine().devices();
  WEFT_ASSIGN_OR_RETURN(const NameTable::Entry entry, tenant.data().Find(request.data()));
  const PlaceSet allowed = tenant.engine().AllowedDevices();
  const Place first = allowed.empty() ? Device(0) : allowed.First();
  const std::optional<Place> named =
      request.place().empty() ? first : ParsePlace(absl::AsciiStrToLower(request.place()));
  if (!named || DeviceIndex(*named) >= static_cast<int>(devices.size())) {
    return MakeError(
        absl::StatusCode::kInvalidArgument, {},
        absl::StrCat("the daemon has no place ", Quote(request.place()), " to lend data at"),
        absl::StrCat("write host, or device:N with N below ", devices.size()));
  }
  const Place place = *named;
  if (place != Place::kHost && !allowed.Has(place)) {
    return MakeError(absl::StatusCode::kPermissionDenied, {},
                     absl::StrCat("your tenant may not use ", PlaceName(place)),
                     "leave out the place, or ask an admin to change the tenant's `devices`");
  }
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<void> operation, tenant.data().BeginOperation());
  v1::Loan terms;
  if (place != Place::kHost && devices[DeviceIndex(place)].cuda) {
    terms.set_cuda(true);
    terms.set_ordinal(devices[DeviceIndex(place)].ordinal);
    terms.set_gpu_uuid(devices[DeviceIndex(place)].gpu.uuid);
  }
  auto handler = std::make_shared<Lending>(caller, call, std::move(terms), std::move(operation));
  tenant.engine().Lend(entry->data, place, request.writable(),
                       [weak = std::weak_ptr(handler), call](absl::StatusOr<Loan> loan) {
                         const std::shared_ptr<Lending> lending = weak.lock();
                         if (lending == nullptr) return;
                         const absl::Status status = lending->Take(std::move(loan));
                         if (!status.ok()) call->Finish(status);
                       });
  return handler;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::EndLoanRequest, v1::EndLoanResponse> call) {
  const uint64_t id = call->Read()->id();
  const auto& loans = tenant.Attachment<OpenLoans>().by_id;
  const auto found = loans.find(id);
  if (found == loans.end()) {
    return MakeError(absl::StatusCode::kNotFound, {}, absl::StrCat("there is no loan ", id),
                     "it has ended, and whatever was written to it since is lost");
  }
  found->second->End(std::move(call));
  return nullptr;
}

}  // namespace weft::api
