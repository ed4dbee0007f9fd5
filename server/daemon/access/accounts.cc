#include "server/daemon/access/accounts.h"

#include <grp.h>
#include <pwd.h>

#include <cerrno>

#include "absl/strings/numbers.h"

namespace weft {
namespace {

// Calls one of the getpwnam_r family. The entry's strings point into `buffer`.
template <typename Entry, typename Key>
std::optional<Entry> LookUp(int (*get)(Key, Entry*, char*, size_t, Entry**), Key key,
                            std::string& buffer) {
  Entry entry{};
  Entry* found = nullptr;
  buffer.resize(1024);
  while (get(key, &entry, buffer.data(), buffer.size(), &found) == ERANGE) {
    buffer.resize(buffer.size() * 2);
  }
  return found == nullptr ? std::nullopt : std::optional(entry);
}

}  // namespace

UserAccount AccountOf(uid_t uid) {
  std::string buffer;
  const std::optional<passwd> user = LookUp(getpwuid_r, uid, buffer);
  if (!user) return {};
  UserAccount account{user->pw_name, std::vector<gid_t>(1)};
  int count = 1;
  while (getgrouplist(user->pw_name, user->pw_gid, account.groups.data(), &count) < 0) {
    account.groups.resize(count);
  }
  account.groups.resize(count);
  return account;
}

std::optional<uid_t> FindUser(const std::string& user) {
  if (uid_t uid = 0; absl::SimpleAtoi(user, &uid)) return uid;
  std::string buffer;
  return LookUp(getpwnam_r, user.c_str(), buffer).transform([](const passwd& entry) {
    return entry.pw_uid;
  });
}

std::optional<gid_t> FindGroup(const std::string& group) {
  if (gid_t gid = 0; absl::SimpleAtoi(group, &gid)) return gid;
  std::string buffer;
  return LookUp(getgrnam_r, group.c_str(), buffer).transform([](const struct group& entry) {
    return entry.gr_gid;
  });
}

}  // namespace weft
