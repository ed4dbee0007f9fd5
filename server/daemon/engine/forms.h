// Plans and compiles a job's specialised forms, and keeps the choice among them in the compile
// cache. The functions that take an order block, so they run in the background.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/daemon/engine/plan_cache.h"
#include "server/daemon/machine/meter.h"

namespace weft {

class Compiler;

// All that the background work uses.
struct FormOrder {
  std::shared_ptr<const Program> program;
  JobShape shape;
  IdVector<PieceId, EntryState> entry;
  std::vector<uint64_t> budgets;
  PlaceSet open_devices;
  std::vector<Tuning> tunings;
  std::shared_ptr<Meter> meter;
  absl::Time deadline;
};

// Enough to plan a form again, and to tell that it is the same one. An empty name is the plain
// plan.
struct FormRecipe {
  std::string name;  // It stays the same from daemon to daemon.
  size_t tuning = 0;
  double plain_microseconds = 0;
};

struct BuiltForms {
  struct Form {
    PlannedJob planned;
    FormRecipe recipe;
    CompiledGraph compiled;
  };

  std::vector<Form> forms;
  std::string key;          // It stands for all the forms that were planned.
  bool is_settled = false;  // The winner was known, and is the only form, or the plain plan.
};

BuiltForms BuildForms(const FormOrder& order, Compiler& compiler);
// Builds only the form of a recipe, and nothing if the order is for another job than the recipe
// was.
BuiltForms RebuildForm(FormOrder order, const FormRecipe& recipe, Compiler& compiler);

// A key that is quick to make, and that different jobs seldom share.
std::string OutlineOf(const CachedPlan& plain);
// `key` is from BuiltForms, and may be empty if the winner was known.
void RememberWinner(Compiler& compiler, std::string_view key, std::string_view outline,
                    const FormRecipe& winner);
// The form that last won for a job of this outline.
std::optional<FormRecipe> RecallWinner(Compiler& compiler, std::string_view outline);

void LogNotSpecialised(const absl::Status& why);

}  // namespace weft
