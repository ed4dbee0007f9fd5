// weftd's log: one line of key=value pairs for each event, on stderr.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace weft {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

struct LogField {
  LogField(std::string_view key, const absl::AlphaNum& value) : key(key), value(value.Piece()) {}

  std::string_view key;
  std::string value;
};

// Sets the level, spelled as for --log-level. Messages logged through spdlog get the same format.
void StartLog(const std::string& level);

bool IsLogged(LogLevel level);

// Values are quoted and escaped where they need it, so they may hold users' text.
void Log(LogLevel level, std::string_view event, std::initializer_list<LogField> fields = {});

}  // namespace weft
