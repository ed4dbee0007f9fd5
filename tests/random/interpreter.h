// What a job means: its tasks, one at a time, in the order written.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/random/job.h"
#include "tests/random/survey.h"

namespace weft::test {

struct Meaning {
  Objections objections;  // If it must be refused, the rest is empty.
  bool passes_limit = false;
  int64_t launches = 0;  // Of for_each and kernel tasks, each counted once.
  std::vector<Dense> emits;
  std::map<std::string, Dense> outputs;
  Store after_success;
  // A job that fails keeps what it did up to an event, or up to the end of an outermost loop or
  // branch, or nothing. All that it might have written from there on is suspect.
  std::vector<Store> after_failure;
};

// Fills in `after_failure` only if `failed_job`, its id, isn't 0.
Meaning Interpret(const v1::Graph& graph, const v1::RunOptions& options, const Store& store,
                  uint64_t failed_job = 0);

}  // namespace weft::test
