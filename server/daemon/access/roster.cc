#include "server/daemon/access/roster.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "server/daemon/check/names.h"

namespace weft {
namespace {

using check::Quote;

// A change to a user's groups takes effect within this time.
constexpr absl::Duration kCacheLifetime = absl::Minutes(1);
constexpr size_t kMaxCachedUsers = 4096;
constexpr std::string_view kNamelessPrefix = "uid-";

std::string OwnTenantName(uid_t uid, const UserAccount& account) {
  return IsTenantName(account.name) && !account.name.starts_with(kNamelessPrefix)
             ? account.name
             : absl::StrCat(kNamelessPrefix, uid);
}

bool NamesUser(const Members& members, uid_t uid, const UserAccount& account) {
  return std::ranges::contains(members.users, absl::StrCat(uid)) ||
         std::ranges::contains(members.users, account.name);
}

bool NamesGroupOf(const Members& members, const UserAccount& account) {
  return std::ranges::any_of(members.groups, [&](const std::string& group) {
    const std::optional<gid_t> gid = FindGroup(group);
    return gid && std::ranges::contains(account.groups, *gid);
  });
}

}  // namespace

Roster::Roster(std::optional<Config> config) : config_(std::move(config)) {
  if (!AllowsSeveralTenants()) return;
  config_->defaults.quotas.has_neighbours = true;
  for (TenantConfig& tenant : config_->tenants) tenant.policy.quotas.has_neighbours = true;
  users_.clear();  // AllowsSeveralTenants may have cached users with the old quotas.
}

absl::StatusOr<Identity> Roster::OfUser(uid_t uid) const {
  const absl::Time now = absl::Now();
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = users_.find(uid); found != users_.end() && now < found->second.until) {
      return found->second.identity;
    }
  }
  absl::StatusOr<Identity> identity = LookUpUser(uid);
  const absl::MutexLock lock(mutex_);
  if (users_.size() == kMaxCachedUsers) users_.clear();
  users_[uid] = {identity, now + kCacheLifetime};
  return identity;
}

absl::StatusOr<Identity> Roster::LookUpUser(uid_t uid) const {
  if (!config_) {
    const uid_t owner = geteuid();
    if (uid == owner || uid == 0) {
      return Identity{{.name = OwnTenantName(owner, AccountOf(owner))}, /*admin=*/true};
    }
    return absl::PermissionDeniedError(
        "this daemon serves only its own user\n  to share it, start it with --config");
  }
  const UserAccount account = AccountOf(uid);
  const bool admin =
      NamesUser(config_->admins, uid, account) || NamesGroupOf(config_->admins, account);
  const std::vector<TenantConfig>& tenants = config_->tenants;
  auto listed = std::ranges::find_if(
      tenants, [&](const TenantConfig& tenant) { return NamesUser(tenant.members, uid, account); });
  if (listed == tenants.end()) {
    listed = std::ranges::find_if(
        tenants, [&](const TenantConfig& tenant) { return NamesGroupOf(tenant.members, account); });
  }
  if (listed != tenants.end()) {
    Identity identity = OfListed(*listed);
    identity.admin |= admin;
    return identity;
  }
  Identity identity{config_->defaults, admin};
  const std::string& name = identity.policy.name = OwnTenantName(uid, account);
  if (!admin && !config_->admit_unlisted_users) {
    return absl::PermissionDeniedError(
        absl::StrCat("user ", Quote(name), " belongs to no tenant\n  ask an admin to add you"));
  }
  if (FindTenant(name) != nullptr) {
    return absl::PermissionDeniedError(absl::StrCat(
        "user ", Quote(name),
        " belongs to no tenant, and one that is listed has that name\n  ask an admin to add you to "
        "the users of a tenant"));
  }
  return identity;
}

absl::StatusOr<Identity> Roster::OfCertificate(const std::string& common_name) const {
  if (config_) {
    for (const TenantConfig& tenant : config_->tenants) {
      if (std::ranges::contains(tenant.certificates, common_name)) return OfListed(tenant);
    }
  }
  return absl::PermissionDeniedError(
      absl::StrCat("the certificate of ", Quote(common_name),
                   " belongs to no tenant\n  ask an admin to add it to a tenant's certificates"));
}

absl::StatusOr<Identity> Roster::OfTenant(const std::string& name) const {
  if (const TenantConfig* tenant = FindTenant(name)) return OfListed(*tenant);
  if (const std::optional<uid_t> uid =
          FindUser(std::string(absl::StripPrefix(name, kNamelessPrefix)))) {
    absl::StatusOr<Identity> identity = OfUser(*uid);
    if (identity.ok() && identity->policy.name == name) {
      identity->admin = !config_;
      return identity;
    }
  }
  return absl::PermissionDeniedError(absl::StrCat(
      "there is no tenant ", Quote(name), "\n  ",
      config_ ? "list it in the config" : "a daemon without --config has only its own user's"));
}

const TenantConfig* Roster::FindTenant(std::string_view name) const {
  if (!config_) return nullptr;
  const auto found = std::ranges::find_if(
      config_->tenants, [&](const TenantConfig& tenant) { return tenant.policy.name == name; });
  return found == config_->tenants.end() ? nullptr : &*found;
}

Identity Roster::OfListed(const TenantConfig& tenant) const {
  return {tenant.policy, std::ranges::contains(config_->admin_tenants, tenant.policy.name)};
}

bool Roster::AllowsSeveralTenants() const {
  if (!config_) return false;
  if (config_->admit_unlisted_users || !config_->admins.groups.empty()) return true;
  // An admin who belongs to no listed tenant counts as a tenant too.
  const auto is_own_tenant = [&](const std::string& admin) {
    const std::optional<uid_t> uid = FindUser(admin);
    if (!uid) return true;
    const absl::StatusOr<Identity> identity = OfUser(*uid);
    return identity.ok() && FindTenant(identity->policy.name) == nullptr;
  };
  return config_->tenants.size() + std::ranges::count_if(config_->admins.users, is_own_tenant) > 1;
}

std::vector<std::string> Roster::Warnings() const {
  std::vector<std::string> warnings;
  if (!config_) return warnings;
  const auto check = [&](const Members& members, std::string_view whose) {
    for (const std::string& user : members.users) {
      if (FindUser(user)) continue;
      warnings.push_back(absl::StrCat(whose, ": this machine has no user ", Quote(user)));
    }
    for (const std::string& group : members.groups) {
      if (FindGroup(group)) continue;
      warnings.push_back(absl::StrCat(whose, ": this machine has no group ", Quote(group)));
    }
  };
  check(config_->admins, "admins");
  for (const TenantConfig& tenant : config_->tenants) {
    const std::string whose = "tenant " + Quote(tenant.policy.name);
    check(tenant.members, whose);
    if (!tenant.certificates.empty() && (!config_->tls || config_->tls->client_ca.empty())) {
      warnings.push_back(whose + ": its certificates count only if tls has a client_ca");
    }
  }
  return warnings;
}

}  // namespace weft
