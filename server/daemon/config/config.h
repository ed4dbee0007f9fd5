// Reads weftd's config file. docs/admins/tenants.md describes it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/daemon/config/address.h"
#include "server/daemon/config/policy.h"

namespace weft {

// Users and groups, each given by name or by number.
struct Members {
  std::vector<std::string> users;
  std::vector<std::string> groups;
};

struct TenantConfig {
  TenantPolicy policy;
  Members members;
  std::vector<std::string> certificates;  // Common names.
};

struct TlsConfig {
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::filesystem::path client_ca;  // Empty if clients have no certificates.

  bool operator==(const TlsConfig&) const = default;
};

struct Config {
  std::vector<ListenAddress> listen;
  std::optional<TlsConfig> tls;
  std::optional<HostPort> web;

  Members admins;
  std::vector<std::string> admin_tenants;
  bool admit_unlisted_users = true;
  TenantPolicy defaults{.native_code = false};
  std::vector<TenantConfig> tenants;  // In the order written.
};

// Errors name the file and the line.
absl::StatusOr<Config> ReadConfig(const std::filesystem::path& file);

// A tenant's name is also that of its directories.
bool IsTenantName(std::string_view name);

}  // namespace weft
