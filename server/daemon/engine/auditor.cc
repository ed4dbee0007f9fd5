#include "server/daemon/engine/auditor.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/survey.h"

namespace weft {
namespace {

constexpr absl::Duration kAuditPeriod = absl::Milliseconds(250);
// Every module has a few variables, which aren't worth a change of budget.
constexpr uint64_t kFreeVariableBytes = 1 << 20;
// For executable graphs, tables, and the libraries' code and workspaces.
constexpr uint64_t kFreeWorkerBytes = 256 << 20;
// Beyond that, cached plans may take one part in so many of the quota.
constexpr uint64_t kPartsForPlans = 8;
constexpr uint64_t kMarginForPlans = 128 << 20;
constexpr uint64_t kChargeStep = 16 << 20;
constexpr uint64_t kHugeSection = uint64_t{1} << 46;

// The writable sections of a cubin or a shared library; 0 for PTX.
uint64_t VariableBytes(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](uint64_t offset, auto& record) {
    return file.seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char*>(&record), sizeof record)
        .good();
  };
  Elf64_Ehdr header{};
  if (!read(0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return 0;
  uint64_t bytes = 0;
  Elf64_Shdr section{};
  for (uint64_t number = 0;
       number < header.e_shnum && read(header.e_shoff + number * sizeof section, section);
       ++number) {
    // A kernel's shared memory is a section too, linked to its code.
    if ((section.sh_flags & SHF_WRITE) != 0 && section.sh_info == 0)
      bytes += std::min(section.sh_size, kHugeSection);
  }
  return bytes;
}

const PlanSet::ModuleSizes& ModulesOf(PlanSet& plan_set, bool cuda) {
  if (plan_set.modules) return *plan_set.modules;
  PlanSet::ModuleSizes& modules = plan_set.modules.emplace();
  for (const KernelCode& kernel : plan_set.program->compiled.code) {
    const std::string& path = (cuda ? kernel.cuda : kernel.cpu).plain.path;
    if (!path.empty() && !modules.contains(path)) modules[path] = VariableBytes(path);
  }
  absl::erase_if(modules, [](const auto& module) { return module.second < kFreeVariableBytes; });
  return modules;
}

}  // namespace

void Auditor::OnQuotaChange() {
  quota_ = memory_.account().Quota(Device(0));
  if (worker_.pid() != 0) AuditSoon();
}

absl::StatusOr<bool> Auditor::Admit(PlanSet& plan_set) {
  if (!quota_) return true;
  const PlanSet::ModuleSizes& modules =
      ModulesOf(plan_set, memory_.device_manager().devices().front().cuda);
  uint64_t own = 0;
  uint64_t more = 0;
  for (const auto& [path, bytes] : modules) {
    own += bytes;
    more += loaded_.contains(path) ? 0 : bytes;
  }
  if (own > *quota_) return Excess(own, "the variables of the job's modules");
  if (more == 0) return true;
  if (loaded_bytes_ + more > *quota_) return !ShedOtherModules(plan_set);
  loaded_.insert(modules.begin(), modules.end());
  loaded_bytes_ += more;
  Charge();
  return true;
}

bool Auditor::ShedOtherModules(const PlanSet& plan_set) {
  const bool others = std::ranges::any_of(loaded_, [&](const auto& module) {
    return !plan_set.modules || !plan_set.modules->contains(module.first);
  });
  if (others && in_flight_.empty()) worker_.Retire();
  return others;
}

void Auditor::AuditSoon() {
  if (!quota_ || std::exchange(audit_is_due_, true)) return;
  timer_ = deferred_work_.loop().After(kAuditPeriod, [this] { Audit(); });
}

void Auditor::ForgetWorker() {
  loaded_.clear();
  loaded_bytes_ = 0;
  seen_bytes_.clear();
  shed_at_bytes_ = 0;
  Charge();
}

void Auditor::Audit() {
  const int pid = worker_.pid();
  deferred_work_.InBackground(
      [&device_manager = memory_.device_manager(), pid] {
        return device_manager.Survey({.workers = {pid}});
      },
      [this, pid, busy = !in_flight_.empty()](const auto& surveys) {
        audit_is_due_ = false;
        if (busy || !in_flight_.empty()) AuditSoon();
        if (!surveys.ok() || pid == 0 || pid != worker_.pid()) return;
        std::vector<uint64_t> seen;
        uint64_t largest = 0;
        for (const DeviceSurvey& survey : *surveys) {
          const uint64_t bytes = survey.worker_bytes.front().value_or(0);
          largest = std::max(largest, bytes);
          seen.push_back((bytes - std::min(bytes, kFreeWorkerBytes)) / kChargeStep * kChargeStep);
        }
        if (ShedPlans(largest)) return AuditSoon();
        const uint64_t most = std::ranges::max(seen);
        if (quota_ && most > *quota_) {
          return worker_.Kill(Excess(most, "the worker was ended, as its code's own allocations"));
        }
        if (std::exchange(seen_bytes_, seen) != seen) Charge();
      });
}

// The driver takes about 1 MiB for a cached plan, which is Weft's choice and not the tenant's. It
// may keep what is freed for later plans, so only further growth calls for shedding more.
bool Auditor::ShedPlans(uint64_t worker_bytes) {
  if (!quota_ || worker_bytes + kMarginForPlans < kFreeWorkerBytes + *quota_ / kPartsForPlans ||
      worker_bytes < shed_at_bytes_ + kChargeStep) {
    return false;
  }
  shed_at_bytes_ = worker_bytes;
  return plans_.Halve();
}

void Auditor::Charge() {
  for (size_t index = 0; index < memory_.device_manager().devices().size(); ++index) {
    memory_.account().SetModuleBytes(
        Device(index), std::max(loaded_bytes_, seen_bytes_.empty() ? 0 : seen_bytes_[index]));
  }
  evictor_.OnBudgetChange();
}

absl::Status Auditor::Excess(uint64_t bytes, std::string_view what) const {
  return QuotaExceeded(
      {"device_memory", static_cast<double>(quota_.value_or(0)), static_cast<double>(bytes)},
      absl::StrCat(what, " take ", bytes, " bytes of device memory"),
      "keep large arrays in data, or ask an admin to raise the quota");
}

}  // namespace weft
