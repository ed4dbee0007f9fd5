// The rules about values, which hold on every path and so are decided before anything runs.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "tests/random/job.h"

namespace weft::test {

struct Objections {
  std::string flaw;             // Why the job is refused, failed data aside.
  bool needs_failed = false;    // It is refused for that.
  std::set<uint64_t> culprits;  // The jobs that a refusal may blame.

  bool MustRefuse() const { return !flaw.empty() || needs_failed; }
};

// Brings the states of the job's pieces past a task, and notes where a reduction starts from the
// identity.
void Survey(Job& job, Task& task, Objections& objections);

// For the whole job, which it leaves as it was.
Objections SurveyAll(Job& job);

// Visits what a task may write, within its loops and branches too.
void ForEachWritten(const Job& job, const Task& task,
                    absl::FunctionRef<void(size_t data, size_t piece)> visit);

}  // namespace weft::test
