#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/compiler/source/device_code.h"
#include "server/compiler/source/macro_scopes.h"
#include "server/compiler/source/source_module.h"
#include "server/protocol/toolchain.h"

namespace weft {

// The text that a compiler is given.
class UnitText {
 public:
  UnitText(Toolchain toolchain, bool on_cpu, bool with_locations = true)
      : toolchain_(toolchain), on_cpu_(on_cpu), with_locations_(with_locations) {}

  void Append(std::string_view generated);
  // What follows is reported as being from `location` on.
  void MoveTo(const Location& location);
  // Changes what the toolchain can't take as it is.
  void AppendUsersText(std::string_view text, const Location& location);
  // Appends as much of the modules as `roots` need. Those are the words that the kernels use.
  // `preludes` come first. For nvcc, the modules are appended whole.
  absl::Status AppendModules(std::span<const std::string_view> preludes,
                             std::span<const SourceModule* const> modules,
                             const absl::btree_set<std::string>& roots);
  // In the text that follows, __global__ functions of these names get the suffix.
  void RenameKernels(std::vector<std::string> names) { renamed_ = std::move(names); }
  static constexpr std::string_view kRenamedSuffix = "_weft_kernel";

  Toolchain toolchain() const { return toolchain_; }
  bool on_cpu() const { return on_cpu_; }
  const std::string& source() const { return source_; }
  // By names of Weft's choosing: no name of the user's is ever a path.
  const absl::btree_map<std::string, std::string>& headers() const { return headers_; }
  // From what a log calls a file of the user's to its own name.
  const absl::btree_map<std::string, std::string>& files() const { return files_; }
  // What was left out, to explain errors: the names of the host's code, and the unknown headers.
  const Names& host_names() const { return code_.host_names; }
  bool has_host_constructors() const { return code_.has_host_constructors; }
  const absl::btree_set<std::string>& unknown_headers() const { return unknown_headers_; }
  // Whether the tasks name any of the host's code, or a header was left out that a host has.
  bool left_out_host_code() const { return left_out_host_code_; }

 private:
  // One of a module's files.
  struct ModuleFile {
    const SourceModule& module;
    const MacroScopes::Scope& scope;
    size_t number;  // The module's.
    size_t file;
  };

  void AppendModule(const SourceModule& module, const ParsedSource& parsed,
                    const MacroScopes::Scope& scope, size_t number);
  std::string LineDirective(const Location& location);
  std::string Rewrite(std::string_view text, const Location& location, const ModuleFile* source);

  Toolchain toolchain_;
  bool on_cpu_;
  bool with_locations_;
  std::vector<std::string> renamed_;
  std::string source_;
  absl::btree_map<std::string, std::string> headers_;
  absl::btree_map<std::string, std::string> files_;
  bool left_out_host_code_ = false;
  DeviceCode code_;
  absl::btree_set<std::string> unknown_headers_;
  // For the identity of a guarded header, the macros that say that an earlier module has read it.
  absl::flat_hash_map<size_t, std::vector<std::string>> read_marks_;
};

}  // namespace weft
