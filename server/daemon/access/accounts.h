// The machine's users and groups. A look-up may ask a server, and so may block.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace weft {

struct UserAccount {
  std::string name;  // Empty if the uid has none.
  std::vector<gid_t> groups;
};

UserAccount AccountOf(uid_t uid);

// Each takes a name or a number, and returns nullopt for an unknown name.
std::optional<uid_t> FindUser(const std::string& user);
std::optional<gid_t> FindGroup(const std::string& group);

}  // namespace weft
