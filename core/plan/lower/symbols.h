// Sets a __constant__ variable once for a job, where all its launches would set it to one value.
#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "core/plan/request.h"

namespace weft {

struct Planning;

class Symbols {
 public:
  explicit Symbols(Planning& planning);

  // Whether the task must set this one of its kernel's symbols before it runs.
  bool MustSet(TaskId task, uint32_t symbol);
  // Sets those that the tasks inside a loop at the top level would.
  absl::Status SetBefore(TaskId loop);

 private:
  using Name = std::tuple<uint32_t, std::string_view, Place>;  // With its group and its place.
  struct Variable {
    TaskId first{};  // The first task to set it,
    uint32_t symbol = 0;
    TaskId top{};  // and the task at the top level that it is or is in.
    PieceId source{};
    bool is_settled = true;  // Every task sets it to the same value.
    bool is_set = false;
  };

  Name NameOf(TaskId task, uint32_t symbol) const;
  void Survey(TaskId task, TaskId top);
  bool MayHoist(const Name& name, const Variable& variable) const;

  Planning& planning_;
  absl::btree_map<Name, Variable> variables_;
};

}  // namespace weft
