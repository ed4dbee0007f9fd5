#pragma once

#include <string>
#include <string_view>

#include "absl/container/btree_set.h"
#include "absl/status/statusor.h"
#include "core/graph/kernel.h"

namespace weft {

constexpr std::string_view kIndexNames[] = {"i", "j", "k", "l"};

// What the user's text in a kernel needs from the code around it, as far as its tokens show.
struct Mentions {
  absl::btree_set<std::string> names;  // The names that it uses but doesn't declare.
  absl::btree_set<std::string> words;  // All but its operands and indices; see DeviceCode::names.
  bool has_directives = false;         // Preprocessor directives could affect the next kernel.
  bool knows_its_location = false;
};

// Also checks that the text can't break out of the place where it is written.
absl::StatusOr<Mentions> MentionsOf(const Kernel& kernel);

// Where errors are reported, also when the graph came from no file.
Location LocationOf(const Kernel& kernel);
Location LocationOf(const Operator& op);
absl::Status KernelError(const Kernel& kernel, std::string_view problem,
                         std::string_view advice = "");

}  // namespace weft
