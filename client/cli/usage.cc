// `weft usage`.
#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"

namespace weft::client {
namespace {

// Returns seconds since 1970, or 0 for no date.
double StartOf(std::string_view flag, const std::string& date) {
  if (date.empty()) return 0;
  absl::CivilHour start;
  if (!absl::ParseLenientCivilTime(date, &start) || start.year() < 1971) {
    Refuse(absl::StrCat(flag, " takes a date such as 2027-01-31 or 2027-01, not ", Quoted(date)));
  }
  return static_cast<double>(absl::ToUnixSeconds(absl::FromCivil(start, absl::UTCTimeZone())));
}

std::string CsvField(const std::string& text) {
  // A spreadsheet would take such a start for a formula.
  const bool is_formula = !text.empty() && absl::StrContains("=+-@\t\r", text[0]);
  if (!is_formula && text.find_first_of(",\"\r\n") == text.npos) return text;
  return absl::StrCat(is_formula ? "\"'" : "\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

Table ToTable(const std::vector<UsageRow>& rows, const UsageOptions& options, bool csv) {
  Table table(rows.size() + 1);
  const auto add = [&](bool wanted, const char* heading, const char* field, auto text_of) {
    if (!wanted) return;
    table[0].emplace_back(csv ? field : heading);
    for (size_t index = 0; index < rows.size(); ++index)
      table[index + 1].push_back(std::invoke(text_of, rows[index]));
  };
  add(true, "TENANT", "tenant", &UsageRow::tenant);
  add(options.by_day, "DAY", "day", &UsageRow::day);
  add(options.by_device, "DEVICE", "place", &UsageRow::place);
  add(options.by_job, "JOB", "job_id",
      [](const UsageRow& row) { return row.job_id == 0 ? "" : absl::StrCat(row.job_id); });
  add(options.by_job, "NAME", "job_name", &UsageRow::job_name);
  add(true, "JOBS", "jobs", [](const UsageRow& row) { return absl::StrCat(row.jobs); });
  add(true, "DEVICE TIME", "device_seconds", [csv](const UsageRow& row) {
    return csv ? absl::StrFormat("%.6f", row.device_seconds) : ReadableSeconds(row.device_seconds);
  });
  return table;
}

}  // namespace

void ShowUsage(Context& context, const UsageFlags& flags) {
  if (flags.csv && context.json()) Refuse("--csv and --json name two formats\n  keep one");
  const auto has = [&](std::string_view key) { return std::ranges::contains(flags.keys, key); };
  const UsageOptions options = {.tenant = flags.tenant,
                                .since = StartOf("--since", flags.since),
                                .until = StartOf("--until", flags.until),
                                .by_day = has("day"),
                                .by_device = has("device"),
                                .by_job = has("job")};
  const std::vector<UsageRow> rows = context.Connect().Usage(options);
  if (context.json()) {
    for (const UsageRow& row : rows) Context::Print(row.json);
  } else if (flags.csv) {
    for (std::vector<std::string>& row : ToTable(rows, options, /*csv=*/true)) {
      std::ranges::transform(row, row.begin(), CsvField);
      Context::Print(absl::StrJoin(row, ","));
    }
  } else {
    Context::Print(Aligned(ToTable(rows, options, /*csv=*/false)));
  }
}

}  // namespace weft::client
