#include "base/log.h"

#include <spdlog/formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"

namespace weft {
namespace {

constexpr size_t kMaxValueBytes = 2000;
constexpr std::string_view kEventKey = "event=";

std::string Escape(std::string_view value) {
  const auto plain = [](char c) {
    return absl::ascii_isgraph(c) && c != '"' && c != '=' && c != '\\';
  };
  value = value.substr(0, kMaxValueBytes);
  if (!value.empty() && std::ranges::all_of(value, plain)) return std::string(value);
  return absl::StrCat("\"", absl::CHexEscape(value), "\"");
}

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[std::to_underlying(level)];
}

class KeyValueFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const std::string_view text(entry.payload.data(), entry.payload.size());
    const auto level = spdlog::level::to_string_view(entry.level);
    const bool structured = text.starts_with(kEventKey) && !text.contains('\n');
    const std::string line = absl::StrCat(
        "time=",
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time), absl::UTCTimeZone()),
        " level=", std::string_view(level.data(), level.size()), " ",
        structured ? std::string(text) : "message=" + Escape(text), "\n");
    out.append(line.data(), line.data() + line.size());
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<KeyValueFormatter>();
  }
};

}  // namespace

void StartLog(const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("weftd"));
  spdlog::set_formatter(std::make_unique<KeyValueFormatter>());
  spdlog::set_level(spdlog::level::from_str(level));
}

bool IsLogged(LogLevel level) { return spdlog::should_log(ToSpdlog(level)); }

void Log(LogLevel level, std::string_view event, std::initializer_list<LogField> fields) {
  if (!IsLogged(level)) return;
  std::string line = absl::StrCat(kEventKey, event);
  for (const LogField& field : fields) {
    absl::StrAppend(&line, " ", field.key, "=", Escape(field.value));
  }
  spdlog::default_logger_raw()->log(ToSpdlog(level), spdlog::string_view_t(line));
}

}  // namespace weft
