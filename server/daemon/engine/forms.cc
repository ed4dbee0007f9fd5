#include "server/daemon/engine/forms.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <future>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/digest.h"
#include "base/log.h"
#include "core/plan/planner.h"
#include "server/compiler/compiler.h"

namespace weft {
namespace {

using Form = BuiltForms::Form;

constexpr char kPlain[] = "plain";

// Calls the function for each number, each on a thread of its own.
template <typename Work>
auto AtOnce(size_t count, const Work& work) {
  std::vector<std::future<std::invoke_result_t<Work, size_t>>> futures;
  for (size_t number = 0; number < count; ++number)
    futures.push_back(std::async(std::launch::async, work, number));
  return futures;
}

std::optional<Form> PlanForm(const FormOrder& order, size_t tuning) {
  const auto& [graph, compiled] = *order.program;
  PlanRequest request{graph, compiled.facts, order.shape, order.entry, order.budgets};
  request.open_devices = order.open_devices;
  request.tuning = order.tunings[tuning];
  absl::StatusOr<PlannedJob> planned =
      Metered(*order.meter, "a specialised plan", [&] { return PlanJob(request); });
  if (!planned.ok()) LogNotSpecialised(planned.status());
  if (!planned.ok() || planned->specialised.empty()) return std::nullopt;
  std::string name =
      DigestOf(Compiler::NameOf(compiled, planned->specialised), ToText(planned->plan));
  return Form{*std::move(planned),
              {std::move(name), tuning, order.tunings[tuning].plain_microseconds}};
}

// Returns the forms that compiled.
std::vector<Form> Compile(std::vector<Form> forms, const FormOrder& order, Compiler& compiler) {
  const auto& [graph, compiled] = *order.program;
  auto futures = AtOnce(forms.size(), [&](size_t number) {
    return compiler.Specialise(graph, compiled, forms[number].planned.specialised, order.deadline);
  });
  std::vector<Form> built;
  for (size_t number = 0; number < forms.size(); ++number) {
    absl::StatusOr<CompiledGraph> code = futures[number].get();
    if (!code.ok()) {
      LogNotSpecialised(code.status());
      continue;
    }
    forms[number].compiled = *std::move(code);
    built.push_back(std::move(forms[number]));
  }
  return built;
}

}  // namespace

BuiltForms BuildForms(const FormOrder& order, Compiler& compiler) try {
  BuiltForms built;
  std::vector<Form> forms;
  const auto name_of = [](const Form& form) -> std::string_view { return form.recipe.name; };
  const auto plan = [&](size_t tuning) { return PlanForm(order, tuning); };
  for (auto& future : AtOnce(order.tunings.size(), plan)) {
    std::optional<Form> form = future.get();
    if (!form || std::ranges::contains(forms, name_of(*form), name_of)) continue;
    built.key += name_of(*form);
    forms.push_back(*std::move(form));
  }
  if (const std::string winner = forms.empty() ? kPlain : compiler.Recall(built.key);
      !winner.empty() && (forms.empty() || order.tunings.size() > 1)) {
    std::erase_if(forms, [&](const Form& form) { return name_of(form) != winner; });
    built.is_settled = true;
  }
  built.forms = Compile(std::move(forms), order, compiler);
  return built;
} catch (const std::exception& error) {
  LogNotSpecialised(absl::ResourceExhaustedError(error.what()));
  return {};
}

BuiltForms RebuildForm(FormOrder order, const FormRecipe& recipe, Compiler& compiler) try {
  order.tunings.at(recipe.tuning).plain_microseconds = recipe.plain_microseconds;
  std::optional<Form> form = PlanForm(order, recipe.tuning);
  if (!form || form->recipe.name != recipe.name) return {};
  std::vector<Form> forms;
  forms.push_back(*std::move(form));
  return {.forms = Compile(std::move(forms), order, compiler), .is_settled = true};
} catch (const std::exception& error) {
  LogNotSpecialised(absl::ResourceExhaustedError(error.what()));
  return {};
}

std::string OutlineOf(const CachedPlan& plain) {
  const Plan& plan = plain.planned.plan;
  const auto& [graph, compiled] = *plain.plan_set->program;
  uint64_t bytes = 0;
  for (const Region& region : plan.regions) bytes += region.bytes;
  std::string outline =
      absl::StrCat("outline ", graph.tasks.size(), " ", bytes, " ", plan.buffers.size(), " ",
                   absl::StrJoin(plain.plan_set->shape.disabled_passes, " "));
  for (const Instruction& instruction : plan.program) {
    const auto* loop = std::get_if<instruction::JumpIfCounted>(&instruction);
    const auto* count = loop == nullptr ? nullptr : std::get_if<int64_t>(&loop->count);
    if (count != nullptr) absl::StrAppend(&outline, " ", *count);
  }
  for (const KernelCode& code : compiled.code) {
    // These files are named by their contents.
    absl::StrAppend(&outline, " ", std::filesystem::path(code.cuda.plain.path).filename().native(),
                    code.cuda.plain.symbol);
  }
  return outline;
}

void RememberWinner(Compiler& compiler, std::string_view key, std::string_view outline,
                    const FormRecipe& winner) {
  if (!key.empty()) compiler.Remember(key, winner.name.empty() ? kPlain : winner.name);
  if (winner.name.empty()) return;
  // The time must come back bit for bit, since the plan depends on it.
  compiler.Remember(outline, absl::StrCat(winner.name, " ", winner.tuning, " ",
                                          std::bit_cast<uint64_t>(winner.plain_microseconds)));
}

std::optional<FormRecipe> RecallWinner(Compiler& compiler, std::string_view outline) {
  const std::vector<std::string> words = absl::StrSplit(compiler.Recall(outline), ' ');
  size_t tuning = 0;
  uint64_t time = 0;
  if (words.size() != 3 || !absl::SimpleAtoi(words[1], &tuning) ||
      !absl::SimpleAtoi(words[2], &time))
    return std::nullopt;
  return FormRecipe{words[0], tuning, std::bit_cast<double>(time)};
}

void LogNotSpecialised(const absl::Status& why) {
  Log(absl::IsInternal(why) ? LogLevel::kWarning : LogLevel::kDebug, "not_specialised",
      {{"why", why.message()}});
}

}  // namespace weft
