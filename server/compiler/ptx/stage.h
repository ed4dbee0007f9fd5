// Turns a kernel's PTX into a piece of a chained entry. The piece keeps the kernel's own
// instructions, so it computes the same bits, with these changes:
//
// - Its block's index and its grid come from registers, and its arguments from those or from shared
//   memory.
// - Where it would end, it goes on to whatever follows the piece, unless other threads may count on
//   its being gone. Such a piece is the only stage of its launch.
// - Its non-coherent loads are plain ones, since an earlier stage may have written what they read.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace weft {

struct StageCode {
  // PTX for a function's body, where these registers are set: weft_block_x to _z and weft_grid_x to
  // _z; weft_arguments, their address; and weft_word0 to 7, their first 64 bytes.
  std::string body;
  std::string declarations;            // Of the functions and variables that it uses.
  std::vector<std::string> externals;  // The same for those of CUDA's runtime, which pieces share.
  uint32_t shared_bytes = 0;           // Static.
  uint32_t max_threads = 0;
  bool may_loop = false;  // As KernelFacts has it.
};

// Extracts kernels as stages from a PTX text that NVRTC made. The text must outlive this.
class StageExtractor {
 public:
  explicit StageExtractor(std::string_view ptx);

  // None if the kernel is long, or does something that a piece can't. The piece has copies of the
  // variables that it uses, and all that it declares starts with the prefix.
  std::optional<StageCode> Stage(std::string_view entry, std::string_view prefix) const;

 private:
  using Words = std::span<const std::string_view>;

  struct Statement {
    std::string_view name;
    Words words;
  };

  class Rewriter;

  // The statements of the module that an entry needs, in their order, itself included.
  std::optional<std::vector<uint32_t>> Needed(std::string_view entry) const;

  std::vector<std::string_view> words_;
  std::vector<Statement> statements_;
  absl::flat_hash_map<std::string_view, std::vector<uint32_t>> by_name_;
};

}  // namespace weft
