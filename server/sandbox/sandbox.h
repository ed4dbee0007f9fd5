// weftd's side of the sandbox. docs/admins/security.md says what it defends.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "base/subprocess.h"

namespace weft {

// Makes this process untraceable, and has the workers and compilers that it starts from now on
// confined, with no sight of the state directory or `private_files`. An error says why they will
// run unconfined. Call it once, before starting any.
absl::Status StartSandbox(const std::filesystem::path& state_directory,
                          const std::vector<std::filesystem::path>& private_files = {});

// Where each worker gets a directory; nothing unless the sandbox has started.
std::optional<std::filesystem::path> WorkersDirectory();

// If the sandbox has started: has the child enter it, with no more of this process's environment
// than it needs.
void AskToEnterSandbox(Subprocess::Options& options);

}  // namespace weft
