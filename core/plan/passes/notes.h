#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "core/plan/passes/passes.h"

namespace weft {

// Counts what a pass does and declines, and makes one note of each kind. It does nothing unless the
// plan is to be explained.
class Notes {
 public:
  Notes(std::string_view pass, const Plan& plan, const PassContext& context)
      : pass_(pass), plan_(plan), notes_(context.notes) {}
  Notes(const Notes&) = delete;
  Notes& operator=(const Notes&) = delete;
  ~Notes();

  bool wanted() const { return notes_ != nullptr; }

  // `format` is a constant, in which $0 stands for the number of calls with it and $1 for the sum
  // of their amounts; [one|many] agrees with the last of those before it. The note ends with some
  // of the steps' tasks.
  void Add(std::string_view format, const Step& step, uint64_t amount = 1);

 private:
  struct Total {
    uint64_t calls = 0;
    uint64_t amount = 0;
    std::vector<LabelId> tasks;
  };

  std::string_view pass_;
  const Plan& plan_;
  std::vector<PassNote>* notes_;
  std::map<std::string_view, Total> totals_;
};

}  // namespace weft
