// weftd's side of the sandbox. docs/admins/security.md says what it defends.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "base/subprocess.h"

namespace weft {

// Makes this process untraceable, and confines the workers and compilers that it starts from now
// on, hiding the state directory and `private_files` from them. An error says why they will run
// unconfined. Call it once, before starting any of them.
absl::Status StartSandbox(const std::filesystem::path& state_directory,
                          const std::vector<std::filesystem::path>& private_files = {});

// Where each worker gets a directory; nothing unless the sandbox has started.
std::optional<std::filesystem::path> WorkersDirectory();

// If the sandbox has started, tells the child to enter it, and passes on only the environment
// variables that the child needs.
void AskToEnterSandbox(Subprocess::Options& options);

}  // namespace weft
