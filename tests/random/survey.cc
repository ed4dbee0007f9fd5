#include "tests/random/survey.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::test {
namespace {

using Value = Piece::Value;
using States = std::vector<std::vector<Piece>>;

// One piece's share of an operand.
struct Use {
  size_t data = 0;
  size_t piece = 0;
  v1::Operand::Access access = v1::Operand::READ;
  const Operator* op = nullptr;  // Set if it combines with the earlier value.
  bool certain = true;           // Every pass of the loop around it makes it.
};

void AddUses(const Job& job, const Operand& operand, bool certain, std::vector<Use>& uses) {
  const std::vector<Piece>& pieces = job.data[operand.data].pieces;
  for (size_t piece = 0; piece < pieces.size(); ++piece) {
    const int64_t shared = pieces[piece].box.CountShared(operand.box);
    if (shared == 0) continue;
    v1::Operand::Access access = operand.reset ? v1::Operand::WRITE : operand.access;
    if (access == v1::Operand::WRITE && shared < Volume(pieces[piece].box.extents)) {
      access = v1::Operand::UPDATE;
    }
    uses.push_back({operand.data, piece, access, operand.reset ? nullptr : operand.op, certain});
  }
}

void AddOwnUses(const Job& job, const Task& task, bool certain, std::vector<Use>& uses) {
  for (const Operand& operand : task.operands) {
    if (task.runs_nothing && operand.access == v1::Operand::WRITE) continue;
    AddUses(job, operand, certain, uses);
  }
}

// `enters` says that its body is taken to run.
void AddAllUses(const Job& job, const Task& task, bool certain, bool enters,
                std::vector<Use>& uses) {
  AddOwnUses(job, task, certain, uses);
  for (const auto& [data, start] : task.fresh) {
    AddUses(job, {data, Box::Whole(start.array.shape), v1::Operand::WRITE}, certain, uses);
  }
  if (IsSkipped(task)) return;
  for (const std::vector<Task>* body : {&task.body, &task.else_body}) {
    for (const Task& inner : *body) {
      AddAllUses(job, inner, certain && enters, inner.message->repeat().has_count(), uses);
    }
  }
}

void Apply(Job& job, const Use& use, Objections& objections) {
  Data& data = job.data[use.data];
  Piece& piece = data.pieces[use.piece];
  if (use.access != v1::Operand::WRITE) {
    if (piece.suspect || piece.value == Value::kFailed) {
      objections.culprits.insert(data.culprits.begin(), data.culprits.end());
    }
    if (piece.value == Value::kFailed) {
      objections.needs_failed = true;
    } else if (piece.value != Value::kSome && (piece.value != Value::kNone || use.op == nullptr)) {
      objections.flaw = absl::StrCat("piece ", use.piece, " of array ", use.data, " has no value");
    }
  }
  if (use.access != v1::Operand::READ) piece = {piece.box, Value::kSome};
}

bool ChangesWhatItNamesTwice(const Task& task) {
  for (const Operand& a : task.operands) {
    for (const Operand& b : task.operands) {
      if (&a != &b && a.data == b.data && a.access != v1::Operand::READ &&
          a.box.CountShared(b.box) > 0) {
        return !task.message->has_copy();
      }
    }
  }
  return false;
}

States StatesOf(const Job& job) {
  States states;
  for (const Data& data : job.data) states.push_back(data.pieces);
  return states;
}

void Restore(Job& job, const States& states) {
  for (size_t data = 0; data < states.size(); ++data) job.data[data].pieces = states[data];
}

void Join(Job& job, const States& other) {
  for (size_t data = 0; data < other.size(); ++data) {
    for (size_t number = 0; number < other[data].size(); ++number) {
      Piece& piece = job.data[data].pieces[number];
      const Value value = other[data][number].value;
      piece.suspect |= other[data][number].suspect;
      if (piece.value == value) continue;
      piece.value =
          std::max(piece.value, value) == Value::kFailed ? Value::kFailed : Value::kOnSomePaths;
    }
  }
}

// Data with no value whose first use is a reduction starts as the identity, unless it depends on
// the path which operator's that would be.
void SetIdentities(Job& job, Task& task, const std::vector<Use>& uses, Objections& objections) {
  std::set<std::pair<size_t, size_t>> seen;
  for (const Use& first : uses) {
    const Piece& piece = job.data[first.data].pieces[first.piece];
    if (!seen.emplace(first.data, first.piece).second) continue;
    if (first.op == nullptr || piece.value != Value::kNone) continue;
    const auto has_other_operator = [&](const Use& use) {
      return use.data == first.data && use.piece == first.piece && use.op != nullptr &&
             use.op != first.op;
    };
    if (!first.certain && std::ranges::any_of(uses, has_other_operator)) continue;
    task.identities.push_back({first.data, piece.box, v1::Operand::REDUCE, first.op});
    Apply(job, first, objections);
  }
}

void SurveyControl(Job& job, Task& task, Objections& objections) {
  const bool is_branch = task.message->has_branch();
  std::vector<Use> uses;
  AddAllUses(job, task, /*certain=*/true, /*enters=*/!is_branch, uses);
  SetIdentities(job, task, uses, objections);
  States other_way = StatesOf(job);
  for (const Use& use : uses) {
    // What has no value in the first pass may have one in the next.
    Value& value = job.data[use.data].pieces[use.piece].value;
    if (!is_branch && use.access != v1::Operand::READ && value == Value::kNone) {
      value = Value::kOnSomePaths;
    }
  }
  for (Task& inner : task.body) Survey(job, inner, objections);
  if (is_branch) {
    Restore(job, std::exchange(other_way, StatesOf(job)));
    for (Task& inner : task.else_body) Survey(job, inner, objections);
  }
  if (!task.message->repeat().has_count()) Join(job, other_way);
}

// Even a task that never runs counts.
bool Changes(const std::vector<Task>& tasks, size_t data) {
  const auto changes = [&](const Operand& operand) {
    return operand.data == data && operand.access != v1::Operand::READ;
  };
  return std::ranges::any_of(tasks, [&](const Task& task) {
    return std::ranges::any_of(task.operands, changes) || Changes(task.body, data) ||
           Changes(task.else_body, data);
  });
}

}  // namespace

void Survey(Job& job, Task& task, Objections& objections) {
  if (IsSkipped(task)) return;
  if (ChangesWhatItNamesTwice(task)) objections.flaw = "a task changes what it names twice";
  task.identities.clear();
  for (const Operand& operand : task.operands) {
    if (operand.reset) task.identities.push_back(operand);
  }
  std::vector<Use> uses;
  AddOwnUses(job, task, /*certain=*/true, uses);
  SetIdentities(job, task, uses, objections);
  for (const Use& use : uses) Apply(job, use, objections);
  for (const auto& [data, start] : task.fresh) job.data[data].pieces = start.pieces;
  if (!task.body.empty() || !task.else_body.empty()) SurveyControl(job, task, objections);
}

Objections SurveyAll(Job& job) {
  Objections objections;
  for (const auto& [name, data] : job.stored) {
    if ((job.data[data].frozen || job.copied.contains(data)) && Changes(job.tasks, data)) {
      objections.flaw = absl::StrCat("it changes ", name, ", which is frozen or is to be copied");
    }
  }
  const States start = StatesOf(job);
  for (Task& task : job.tasks) Survey(job, task, objections);
  std::vector<Use> uses;
  for (const auto& [name, output] : job.outputs) AddUses(job, output, /*certain=*/true, uses);
  for (const Use& use : uses) Apply(job, use, objections);
  Restore(job, start);
  return objections;
}

void ForEachWritten(const Job& job, const Task& task,
                    absl::FunctionRef<void(size_t data, size_t piece)> visit) {
  std::vector<Use> uses;
  AddAllUses(job, task, /*certain=*/true, /*enters=*/true, uses);
  for (const Use& use : uses) {
    if (use.access != v1::Operand::READ) visit(use.data, use.piece);
  }
}

}  // namespace weft::test
