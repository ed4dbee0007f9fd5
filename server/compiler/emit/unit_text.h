#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "server/compiler/source/source_module.h"
#include "server/protocol/toolchain.h"

namespace weft {

// The text that a compiler is given.
class UnitText {
 public:
  explicit UnitText(Toolchain toolchain, bool with_locations = true)
      : toolchain_(toolchain), with_locations_(with_locations) {}

  void Append(std::string_view generated);
  // What follows is reported as being from `location` on.
  void MoveTo(const Location& location);
  // Changes what the toolchain can't take as it is.
  void AppendUsersText(std::string_view text, const Location& location);
  absl::Status AppendModule(const SourceModule& module);
  // In the text that follows, __global__ functions of these names get the suffix.
  void RenameKernels(std::vector<std::string> names) { renamed_ = std::move(names); }
  static constexpr std::string_view kRenamedSuffix = "_weft_kernel";

  Toolchain toolchain() const { return toolchain_; }
  const std::string& source() const { return source_; }
  // By names of Weft's choosing: no name of the user's is ever a path.
  const absl::btree_map<std::string, std::string>& headers() const { return headers_; }
  // From what a log calls a file of the user's to its own name.
  const absl::btree_map<std::string, std::string>& files() const { return files_; }
  // On the CPU, inline PTX becomes a call of kInlinePtxFunction + its position here, undefined.
  const std::vector<Location>& inline_ptx() const { return inline_ptx_; }
  static constexpr std::string_view kInlinePtxFunction = "weft_inline_ptx_";

 private:
  using HeaderPaths = absl::btree_map<std::string, std::string>;

  std::string LineDirective(const Location& location);
  std::string Rewrite(std::string_view text, const Location& location, std::string_view own_name,
                      const HeaderPaths& paths);

  Toolchain toolchain_;
  bool with_locations_;
  std::vector<std::string> renamed_;
  std::string source_;
  absl::btree_map<std::string, std::string> headers_;
  absl::btree_map<std::string, std::string> files_;
  std::vector<Location> inline_ptx_;
};

}  // namespace weft
