#include "server/daemon/access/tokens.h"

#include <openssl/rand.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/log/absl_check.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/graph/error.h"
#include "server/daemon/check/names.h"

namespace weft {
namespace {

using store::Database;

constexpr size_t kMaxTenantTokens = 1000;

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  ABSL_CHECK_EQ(RAND_bytes(reinterpret_cast<unsigned char*>(random.data()), bytes), 1);
  return absl::BytesToHexString(random);
}

// A secret is too random to guess, so its hash needs neither salt nor slowness.
std::string Hash(std::string_view secret) {
  std::string hash(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(),
         reinterpret_cast<unsigned char*>(hash.data()));
  return hash;
}

double ToSeconds(absl::Time time) {
  return time == absl::InfiniteFuture() ? 0 : absl::ToDoubleSeconds(time - absl::UnixEpoch());
}

absl::Time FromSeconds(double seconds) {
  return seconds == 0 ? absl::InfiniteFuture() : absl::UnixEpoch() + absl::Seconds(seconds);
}

absl::Status NotInForce() {
  return absl::UnauthenticatedError(
      "the token is unknown, revoked or expired\n  get another with `weft token create`");
}

}  // namespace

TokenStore::TokenStore(const store::StateDirectory* state) {
  if (state == nullptr) return;
  const absl::StatusOr<Database*> database = state->database();
  database_ = database.value_or(nullptr);
  const auto load = [&](Database::Row row) {
    const absl::MutexLock lock(mutex_);
    tokens_[row.Bytes(0)] = {row.Bytes(1),
                             row.Bytes(2),
                             row.Bytes(3),
                             row.Bytes(4),
                             FromSeconds(row.Real(5)),
                             FromSeconds(row.Real(6))};
  };
  constexpr char kSelect[] = "SELECT hash, id, tenant, note, maker, created, expires FROM tokens";
  fault_ = database.ok() ? database_->Query(kSelect, {}, load) : database.status();
}

absl::StatusOr<TokenStore::Made> TokenStore::Create(AccessToken token) {
  WEFT_RETURN_IF_ERROR(fault_);
  const absl::MutexLock change(change_mutex_);
  if (!token.maker.empty()) {
    const std::optional<AccessToken> maker = Find(token.maker);
    if (!maker) return NotInForce();
    token.expires = std::min(token.expires, maker->expires);
  }
  if (List(token.tenant).size() >= kMaxTenantTokens) {
    return absl::ResourceExhaustedError(absl::StrCat("tenant ", check::Quote(token.tenant), " has ",
                                                     kMaxTenantTokens, " tokens\n  revoke some"));
  }
  token.id = RandomHex(8);
  std::string secret = "weft_" + RandomHex(32);
  const std::string hash = Hash(secret);
  if (database_ != nullptr) {
    WEFT_RETURN_IF_ERROR(
        database_->Run("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)",
                       {token.id, Database::Blob{hash}, token.tenant, token.note, token.maker,
                        ToSeconds(token.created), ToSeconds(token.expires)}));
  }
  const absl::MutexLock lock(mutex_);
  tokens_[hash] = token;
  return Made{std::move(token), std::move(secret)};
}

absl::StatusOr<AccessToken> TokenStore::Verify(std::string_view secret) const {
  if (!fault_.ok()) {
    return absl::UnauthenticatedError("the daemon can't read its tokens; its log says why");
  }
  const std::string hash = Hash(secret);
  const absl::MutexLock lock(mutex_);
  const auto found = tokens_.find(hash);
  if (found == tokens_.end() || found->second.expires <= absl::Now()) return NotInForce();
  return found->second;
}

std::optional<AccessToken> TokenStore::Find(std::string_view id) const {
  const absl::MutexLock lock(mutex_);
  for (const auto& [hash, token] : tokens_) {
    if (token.id == id) return token;
  }
  return std::nullopt;
}

std::vector<AccessToken> TokenStore::List(std::string_view tenant) const {
  std::vector<AccessToken> listed;
  const absl::MutexLock lock(mutex_);
  for (const auto& [hash, token] : tokens_) {
    if (tenant.empty() || token.tenant == tenant) listed.push_back(token);
  }
  std::ranges::sort(listed, {}, &AccessToken::created);
  return listed;
}

absl::Status TokenStore::Revoke(const std::string& id) {
  const absl::MutexLock change(change_mutex_);
  absl::flat_hash_map<std::string, std::vector<std::string>> made_by;
  for (const AccessToken& token : List("")) made_by[token.maker].push_back(token.id);
  std::vector<std::string> ids = {id};
  for (size_t next = 0; next < ids.size(); ++next) {
    const std::vector<std::string> made = std::exchange(made_by[ids[next]], {});
    ids.insert(ids.end(), made.begin(), made.end());
  }
  return Drop(ids);
}

bool TokenStore::DropExpired() {
  const absl::MutexLock change(change_mutex_);
  const absl::Time now = absl::Now();
  std::vector<std::string> ids;
  {
    const absl::MutexLock lock(mutex_);
    for (const auto& [hash, token] : tokens_) {
      if (token.expires <= now) ids.push_back(token.id);
    }
  }
  if (!ids.empty()) Drop(ids).IgnoreError();
  return !ids.empty();
}

// The tokens expire at once, but stay listed until they are deleted from the disk, so that
// DropExpired retries a failed deletion.
absl::Status TokenStore::Drop(const std::vector<std::string>& ids) {
  const absl::flat_hash_set<std::string_view> doomed(ids.begin(), ids.end());
  {
    const absl::MutexLock lock(mutex_);
    for (auto& [hash, token] : tokens_) {
      if (doomed.contains(token.id)) token.expires = std::min(token.expires, absl::Now());
    }
  }
  const auto remove = [&] {
    for (const std::string& id : ids) {
      WEFT_RETURN_IF_ERROR(database_->Run("DELETE FROM tokens WHERE id = ?", {id}));
    }
    return absl::OkStatus();
  };
  if (database_ != nullptr) WEFT_RETURN_IF_ERROR(database_->Transact(remove));
  const absl::MutexLock lock(mutex_);
  absl::erase_if(tokens_, [&](const auto& entry) { return doomed.contains(entry.second.id); });
  return absl::OkStatus();
}

}  // namespace weft
