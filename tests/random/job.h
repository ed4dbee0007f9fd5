// One run of a graph, with its names looked up and its child graphs written out.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tests/random/dense.h"
#include "tests/random/vocabulary.h"
#include "weft/v1/graph.pb.h"
#include "weft/v1/job.pb.h"

namespace weft::test {

struct Piece {
  enum class Value : uint8_t { kNone, kOnSomePaths, kSome, kFailed };

  Box box;
  Value value = Value::kNone;
  bool suspect = false;  // A job that failed may have written it, so it may be failed instead.
};

struct Data {
  v1::Layout layout;
  Dense array;
  std::vector<Piece> pieces;
  bool frozen = false;
  std::set<uint64_t> culprits;  // The failed jobs that may have written any of it.

  explicit Data(const v1::Layout& layout);  // With no value.
  void Set(Dense value);
};

using Store = std::map<std::string, Data>;

struct Operand {
  size_t data = 0;
  Box box;
  v1::Operand::Access access = v1::Operand::READ;
  const Operator* op = nullptr;
  bool reset = false;
};

struct Task {
  const v1::Task* message = nullptr;  // Of a child graph, it only starts the child's data afresh.
  const Routine* routine = nullptr;
  std::vector<Operand> operands;
  std::vector<int64_t*> numbers;
  Work work;  // Without its arrays and numbers.
  bool runs_nothing = false;

  std::vector<Task> body;
  std::vector<Task> else_body;
  int64_t* index = nullptr;
  std::vector<Operand> identities;  // What it first sets to the identity; see Survey.
  std::vector<std::pair<size_t, Data>> fresh;
};

inline bool IsSkipped(const Task& task) {
  return task.message->repeat().has_count() && task.message->repeat().count() == 0;
}

struct Job {
  // The graph must outlive it.
  Job(const v1::Graph& graph, const v1::RunOptions& options, const Store& store);
  Job(const Job&) = delete;

  std::vector<Data> data;
  std::map<std::string, size_t> stored;
  std::set<size_t> copied;  // Stored data that other data starts as a copy of.
  std::map<std::string, Operand> outputs;
  std::vector<Task> tasks;
  std::deque<int64_t> numbers;
  std::deque<Operator> operators;
};

}  // namespace weft::test
