#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/graph/error.h"

namespace weft::api {

// Data, modules and graphs that stay until they are removed belong to kNone.
enum class SessionId : uint64_t { kNone = 0 };

// A tenant's open sessions. Use it only on the tenant's loop.
class Sessions {
 public:
  explicit Sessions(uint64_t first_id) : last_(first_id - 1) {}

  SessionId Open() { return *open_.insert(SessionId{++last_}).first; }
  void Close(SessionId session) { open_.erase(session); }
  size_t size() const { return open_.size(); }
  uint64_t last_id() const { return last_; }

  absl::Status CheckOpen(SessionId session) const {
    if (session == SessionId::kNone || open_.contains(session)) return absl::OkStatus();
    return MakeError(absl::StatusCode::kNotFound, {},
                     absl::StrCat("there is no session ", static_cast<uint64_t>(session)),
                     "a session lasts only as long as its OpenSession call");
  }

 private:
  absl::flat_hash_set<SessionId> open_;
  uint64_t last_;
};

}  // namespace weft::api
