#include "server/worker/backend/cpu/memory_steps.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <cstring>

namespace weft::cpu {
namespace {

constexpr uint64_t kBytesWorthSharing = 512 << 10;

uint64_t OffsetOfRow(const Rows& rows, const Strides& strides, uint64_t row) {
  const uint64_t outer = row / rows.counts[2];
  return outer / rows.counts[1] * strides[0] + outer % rows.counts[1] * strides[1] +
         row % rows.counts[2] * strides[2];
}

// Calls visit(row, offset, bytes) for stretches of whole units that together cover the rows.
template <typename Visit>
void ForEachStretch(const Rows& rows, uint64_t unit, const Visit& visit) {
  const uint64_t total = rows.width * rows.Count();
  const auto visit_units = [&](const tbb::blocked_range<uint64_t>& units) {
    const uint64_t end = units.end() * unit;
    for (uint64_t at = units.begin() * unit; at < end;) {
      const uint64_t offset = at % rows.width;
      const uint64_t bytes = std::min(rows.width - offset, end - at);
      visit(at / rows.width, offset, bytes);
      at += bytes;
    }
  };
  const tbb::blocked_range<uint64_t> all(0, total / unit, kBytesWorthSharing / unit + 1);
  if (all.is_divisible()) {
    tbb::parallel_for(all, visit_units);
  } else {
    visit_units(all);
  }
}

bool IsAll(const char* bytes, uint64_t count, uint8_t value) {
  return std::all_of(bytes, bytes + count, [&](uint8_t byte) { return byte == value; });
}

}  // namespace

void Copy(const CopyStep& step, const char* from, char* to) {
  ForEachStretch(step.rows, 1, [&](uint64_t row, uint64_t offset, uint64_t bytes) {
    std::memcpy(to + OffsetOfRow(step.rows, step.to_strides, row) + offset,
                from + OffsetOfRow(step.rows, step.from_strides, row) + offset, bytes);
  });
}

void Fill(const FillStep& step, std::string_view element, char* to) {
  const bool one_byte = IsAll(element.data(), element.size(), element[0]);
  ForEachStretch(step.rows, element.size(), [&](uint64_t row, uint64_t offset, uint64_t bytes) {
    char* stretch = to + OffsetOfRow(step.rows, step.strides, row) + offset;
    if (one_byte) {
      std::memset(stretch, element[0], bytes);
      return;
    }
    for (uint64_t done = element.copy(stretch, bytes); done < bytes; done *= 2) {
      std::memcpy(stretch + done, stretch, std::min(done, bytes - done));
    }
  });
}

bool Holds(const VerifyStep& step, const char* a, const char* b) {
  if (step.test == VerifyStep::Test::kEqual) return std::equal(a, a + step.bytes, b);
  if (step.test == VerifyStep::Test::kIntact) return IsAll(a, step.bytes, VerifyStep::kFirstPoison);
  for (uint64_t at = 0; at < step.bytes; at += step.element_bytes) {
    if (IsAll(a + at, step.element_bytes, VerifyStep::kFirstPoison) &&
        IsAll(b + at, step.element_bytes, VerifyStep::kSecondPoison)) {
      return false;
    }
  }
  return true;
}

}  // namespace weft::cpu
