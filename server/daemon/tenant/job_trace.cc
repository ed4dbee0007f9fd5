#include "server/daemon/tenant/job_trace.h"

#include <utf8_validity.h>

#include <algorithm>

#include "server/protocol/turn_page.h"
#include "server/protocol/worker.h"

namespace weft {
namespace {

using Kind = TraceSpan::Kind;

constexpr int kSpansInAMessage = 4000;
// In addition to its steps, a job has a few spans for itself and for the fetches that precede it.
constexpr size_t kMaxSpans = kMaxTraceSpans + 100;

}  // namespace

JobTrace::JobTrace(int64_t received_ns)
    : submitted_ns_(SteadyNow().count()),
      origin_ns_(received_ns > 0 ? received_ns : submitted_ns_) {
  if (received_ns > 0) {
    spans_.push_back({"check and compile", Kind::kCompile, {}, origin_ns_, submitted_ns_, true});
  }
}

void JobTrace::Add(std::span<const TraceSpan> spans) {
  const int64_t now = SteadyNow().count();
  for (const TraceSpan& given : spans.first(std::min(spans.size(), kMaxSpans - spans_.size()))) {
    const std::string_view name = std::string_view(given.name).substr(0, TraceSpan::kMaxNameBytes);
    const int64_t begin = std::clamp(given.begin_ns, submitted_ns_, now);
    spans_.push_back({std::string(name.substr(0, utf8_range::SpanStructurallyValid(name))),
                      given.kind, given.place, begin, std::clamp(given.end_ns, begin, now),
                      given.critical});
  }
}

std::vector<v1::Trace> JobTrace::Finish() && {
  std::vector<v1::Trace> messages(1);
  const auto append = [&](const TraceSpan& span) {
    if (messages.back().spans_size() == kSpansInAMessage) messages.emplace_back();
    v1::Trace::Span& out = *messages.back().add_spans();
    out.set_name(span.name);
    out.set_kind(KindName(span.kind));
    if (span.place) out.set_place(PlaceName(*span.place));
    out.set_begin_ns(span.begin_ns - origin_ns_);
    out.set_end_ns(span.end_ns - origin_ns_);
    out.set_critical(span.critical);
  };
  std::ranges::stable_sort(spans_, {}, &TraceSpan::begin_ns);
  int64_t covered = origin_ns_;
  bool started = false;
  const auto queue_until = [&](int64_t end) {
    if (!started && end > covered) append({"queue", Kind::kQueue, {}, covered, end, true});
  };
  for (const TraceSpan& span : spans_) {
    queue_until(span.begin_ns);
    append(span);
    covered = std::max(covered, span.end_ns);
    started |= span.kind >= Kind::kCopy;
  }
  queue_until(SteadyNow().count());
  return messages;
}

}  // namespace weft
