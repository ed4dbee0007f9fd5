#include "server/daemon/config/config.h"

#include "absl/log/absl_check.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {

void Try(std::string_view input) {
  const absl::StatusOr<Config> config = ReadConfig(FileWith(input));
  if (!config.ok()) return;
  for (const TenantConfig& tenant : config->tenants) {
    ABSL_CHECK(IsTenantName(tenant.policy.name));
    ABSL_CHECK_GT(tenant.policy.weight, 0);
  }
}

}  // namespace weft::fuzz
