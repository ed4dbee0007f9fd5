#include "tests/random/interpreter.h"

#include <algorithm>
#include <span>
#include <utility>

#include "tests/random/calls.h"

namespace weft::test {
namespace {

class Interpreter {
 public:
  Interpreter(Job& job, std::vector<Dense>& emits) : job_(job), emits_(emits) {}

  // False if a loop passes its limit.
  bool Run(const Task& task) {
    for (const Operand& operand : task.identities) Fill(operand, operand.op->identity);
    const v1::Task& message = *task.message;
    switch (message.kind_case()) {
      case v1::Task::kForEach:
      case v1::Task::kKernel:
      case v1::Task::kCapture:
      case v1::Task::kCall:
        Compute(task);
        return true;
      case v1::Task::kCopy:
        Write(task.operands[1], Read(task.operands[0]));
        return true;
      case v1::Task::kFill:
        Fill(task.operands[0], *task.numbers[0]);
        return true;
      case v1::Task::kEmit:
        emits_.push_back(Read(task.operands[0]));
        return true;
      case v1::Task::kGraph:
        for (const auto& [data, start] : task.fresh) job_.data[data].array = start.array;
        return true;
      case v1::Task::kBranch:
        return Run(IsSet(task) ? task.body : task.else_body);
      case v1::Task::kRepeat:
        for (*task.index = 0; *task.index < *task.numbers[0]; ++*task.index) {
          if (!Run(task.body)) return false;
        }
        return true;
      case v1::Task::kWhileLoop:
        for (*task.index = 0; IsSet(task); ++*task.index) {
          if (*task.index == message.while_loop().limit())
            return message.while_loop().stop_at_limit();
          if (!Run(task.body)) return false;
        }
        return true;
      default:  // Each await follows a signal of the same job.
        return true;
    }
  }

  Dense Read(const Operand& operand) { return job_.data[operand.data].array.Gather(operand.box); }

 private:
  bool Run(const std::vector<Task>& tasks) {
    return std::ranges::all_of(tasks, [&](const Task& task) { return Run(task); });
  }

  bool IsSet(const Task& control) { return Read(control.operands[0]).elements[0] != 0; }

  void Write(const Operand& operand, const Dense& value) {
    job_.data[operand.data].array.Scatter(operand.box, value);
  }

  void Fill(const Operand& operand, uint64_t value) {
    Write(operand, {{}, std::vector<uint64_t>(Volume(operand.box.extents), value)});
  }

  void Compute(const Task& task) {
    Work work = task.work;
    for (const Operand& operand : task.operands) work.arrays.push_back(Read(operand));
    for (const int64_t* number : task.numbers) work.numbers.push_back(*number);
    if (task.routine == nullptr) {
      RunCall(task.message->call().name(), work);
    } else if (!task.runs_nothing) {
      task.routine->meaning(work);
    }
    for (size_t at = 0; at < work.arrays.size(); ++at) Write(task.operands[at], work.arrays[at]);
  }

  Job& job_;
  std::vector<Dense>& emits_;
};

int64_t CountLaunches(const std::vector<Task>& tasks) {
  int64_t count = 0;
  for (const Task& task : tasks) {
    if (IsSkipped(task)) continue;
    count += (task.routine != nullptr && !task.runs_nothing) + CountLaunches(task.body) +
             CountLaunches(task.else_body);
  }
  return count;
}

Store WithChanges(Store store, const Job& job) {
  for (const auto& [name, number] : job.stored) {
    Data& data = store.at(name) = job.data[number];
    for (Piece& piece : data.pieces) {
      if (piece.value == Piece::Value::kOnSomePaths) piece.value = Piece::Value::kNone;
    }
  }
  return store;
}

Store WithSuspects(Store store, const Job& job, std::span<const Task> rest, uint64_t culprit) {
  std::map<size_t, Data*> stored;
  for (const auto& [name, number] : job.stored) stored[number] = &store.at(name);
  for (const Task& task : rest) {
    ForEachWritten(job, task, [&](size_t data, size_t piece) {
      if (!stored.contains(data)) return;
      stored[data]->pieces[piece].suspect = true;
      stored[data]->culprits.insert(culprit);
    });
  }
  return store;
}

bool IsMilestone(const v1::Task& task) {
  return task.has_signal() || task.has_await() || task.has_repeat() || task.has_while_loop() ||
         task.has_branch();
}

}  // namespace

Meaning Interpret(const v1::Graph& graph, const v1::RunOptions& options, const Store& store,
                  uint64_t failed_job) {
  Job job(graph, options, store);
  Meaning meaning{.objections = SurveyAll(job)};
  if (meaning.objections.MustRefuse()) return meaning;
  meaning.launches = CountLaunches(job.tasks);

  Interpreter interpreter(job, meaning.emits);
  const size_t count = job.tasks.size();
  for (size_t done = 0; done <= count; ++done) {
    if (failed_job != 0 &&
        (done == 0 || done == count || IsMilestone(*job.tasks[done - 1].message))) {
      meaning.after_failure.push_back(WithSuspects(WithChanges(store, job), job,
                                                   std::span(job.tasks).subspan(done), failed_job));
    }
    if (done == count) break;
    Survey(job, job.tasks[done], meaning.objections);
    meaning.passes_limit = !interpreter.Run(job.tasks[done]);
    if (meaning.passes_limit) return meaning;
  }
  for (const auto& [name, output] : job.outputs) meaning.outputs[name] = interpreter.Read(output);
  meaning.after_success = WithChanges(store, job);
  return meaning;
}

}  // namespace weft::test
