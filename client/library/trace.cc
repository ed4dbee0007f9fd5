#include <algorithm>
#include <map>
#include <ostream>
#include <queue>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/text.h"
#include "weft/job_file.h"

namespace weft::inline library {
namespace {

void WriteProcess(int process, std::string_view name, std::vector<const Span*> spans,
                  std::ostream& out) {
  out << absl::StrFormat(
      R"({"ph": "M", "name": "process_name", "pid": %d, "args": {"name": %s}},)"
      "\n"
      R"({"ph": "M", "name": "process_sort_index", "pid": %d, "args": {"sort_index": %d}})",
      process, JsonString(name), process, process);
  std::ranges::stable_sort(spans, {}, &Span::begin_ns);
  // A viewer drops spans of one row that overlap without nesting.
  using Row = std::pair<int64_t, int>;  // When it is free, and its thread id.
  std::priority_queue<Row, std::vector<Row>, std::greater<>> rows;
  for (const Span* span : spans) {
    // Thread ids are distinct over all processes.
    int row = (process << 20) + static_cast<int>(rows.size());
    if (!rows.empty() && rows.top().first <= span->begin_ns) {
      row = rows.top().second;
      rows.pop();
    } else {
      out << absl::StrFormat(
          ",\n"
          R"({"ph": "M", "name": "thread_name", "pid": %d, "tid": %d, "args": {"name": "row"}})",
          process, row);
    }
    const int64_t end_ns = std::max(span->begin_ns, span->end_ns);
    rows.emplace(end_ns, row);
    out << absl::StrFormat(
        ",\n"
        R"({"ph": "X", "name": %s, "cat": %s, "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f, )"
        R"("args": {"critical": %v}})",
        JsonString(span->name), JsonString(span->kind), process, row, span->begin_ns / 1e3,
        (end_ns - span->begin_ns) / 1e3, span->critical);
  }
}

}  // namespace

void WriteTrace(const std::vector<Span>& trace, std::ostream& out) {
  std::vector<const Span*> critical;
  std::map<std::string_view, std::vector<const Span*>> by_place;
  for (const Span& span : trace) {
    if (span.critical) critical.push_back(&span);
    by_place[span.place].push_back(&span);
  }
  out << R"({"displayTimeUnit": "ns", "traceEvents": [)" << "\n";
  int process = 1;
  WriteProcess(process, "critical path", std::move(critical), out);
  for (auto& [place, spans] : by_place) {
    out << ",\n";
    WriteProcess(++process, place.empty() ? "weftd" : place, std::move(spans), out);
  }
  out << "\n]}\n";
}

}  // namespace weft::inline library
