// What the config allows one tenant.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/graph/place_set.h"

namespace weft {

enum class Priority : uint8_t { kLow, kNormal, kUrgent };

// Returns the priority as the config spells it.
constexpr std::string_view PriorityName(Priority priority) {
  if (priority == Priority::kLow) return "low";
  return priority == Priority::kNormal ? "normal" : "urgent";
}

// By how much a value is over a limit, or 0.
constexpr uint64_t Excess(uint64_t value, uint64_t limit) { return value - std::min(value, limit); }

// So much time in any period of this length.
struct TimeBudget {
  absl::Duration time;
  absl::Duration period;

  bool operator==(const TimeBudget&) const = default;
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TimeBudget& budget) {
    sink.Append(absl::StrCat(budget.time, "/", budget.period / absl::Hours(24), "d"));
  }
};

// A tenant's limits. Each optional member has the name of its key in the config.
struct Quotas {
  std::optional<uint64_t> device_memory;       // Bytes, on each device.
  std::optional<uint64_t> host_memory;         // Bytes.
  std::optional<uint64_t> daemon_memory;       // Bytes that the daemon allocates for the tenant.
  std::optional<uint64_t> disk;                // Bytes of compiled kernels and saved data.
  std::optional<uint64_t> queued_jobs;         // Jobs that have not finished.
  std::optional<uint64_t> handles;             // Sessions, data, modules and graphs.
  std::optional<uint64_t> descriptors;         // Of connections, slabs, loans and shared memory.
  std::optional<absl::Duration> run_time;      // For one job.
  std::optional<absl::Duration> compile_time;  // For one graph.
  std::optional<TimeBudget> device_time;
  std::optional<double> request_rate;  // Requests a second.

  bool has_neighbours = false;      // Whether the config allows several tenants.
  std::vector<std::string> lifted;  // The quotas that the config sets to `unlimited`.

  // Whether a quota of memory, disk or descriptors, if it is not set, has a default limit that
  // leaves room for other tenants.
  bool HasDefault(std::string_view quota) const {
    return has_neighbours && !std::ranges::contains(lifted, quota);
  }
  bool operator==(const Quotas&) const = default;
};

struct TenantPolicy {
  std::string name;
  double weight = 1;
  Priority priority = Priority::kNormal;
  bool native_code = true;  // Whether its code may run on the host, beside a CUDA context.
  PlaceSet devices;         // It may use only these, unless this is empty.
  Quotas quotas;

  bool operator==(const TenantPolicy&) const = default;
};

// A quota's limit and its present use. Times are in seconds.
struct QuotaUse {
  std::string quota;
  double limit = 0;
  double use = 0;
};

// Returns what QuotaExceeded attached to the status, which clients get as Error's quota, limit and
// use.
inline std::optional<QuotaUse> QuotaOf(const absl::Status& status) {
  const auto payload = [&status](std::string_view key) {
    return std::string(status.GetPayload(key).value_or(absl::Cord()));
  };
  QuotaUse use{.quota = payload("weft/quota")};
  if (!absl::SimpleAtod(payload("weft/limit"), &use.limit) ||
      !absl::SimpleAtod(payload("weft/use"), &use.use)) {
    return std::nullopt;
  }
  return use;
}

// RESOURCE_EXHAUSTED: "problem (quota handles: the limit is 8, the use is 8)\n  advice".
inline absl::Status QuotaExceeded(const QuotaUse& use, std::string_view problem,
                                  std::string_view advice = "ask an admin to raise it") {
  const auto text = [](double number) {
    return number < 1e5 ? absl::StrCat(number) : absl::StrCat(static_cast<uint64_t>(number));
  };
  absl::Status status = absl::ResourceExhaustedError(
      absl::StrCat(problem, " (quota ", use.quota, ": the limit is ", text(use.limit),
                   ", the use is ", text(use.use), ")\n  ", advice));
  status.SetPayload("weft/quota", absl::Cord(use.quota));
  status.SetPayload("weft/limit", absl::Cord(std::to_string(use.limit)));
  status.SetPayload("weft/use", absl::Cord(std::to_string(use.use)));
  return status;
}

}  // namespace weft
