// `weft data`.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"

namespace weft::client {
namespace {

std::string_view StateOf(const DataInfo& data) {
  if (data.failure) return "failed";
  return !data.has_value ? "empty" : data.frozen ? "frozen" : "ready";
}

std::string JsonLine(const DataInfo& data) {
  Layout type = data.layout;
  type.shape.clear();
  return absl::StrFormat(
      R"({"name": %s, "dtype": %s, "shape": [%s], "tile": [%s], "bytes": %d, "state": "%s", )"
      R"("saved": %v, "has_saved_value": %v})",
      JsonString(data.name), JsonString(ToText(type)), absl::StrJoin(data.layout.shape, ", "),
      absl::StrJoin(data.layout.tile, ", "), data.bytes, StateOf(data), data.saved,
      data.has_saved_value);
}

// If there is no such data, the error gets the nearest name.
template <typename Call>
auto WithNearestName(const Client& daemon, std::string_view name, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.code != Error::Code::kNotFound || message.contains("did you mean")) throw;
    const std::vector<std::string> names = KnownValues(daemon, "DATA");
    // The name is right, and it is the saved value that is missing.
    if (std::ranges::contains(names, absl::StripSuffix(name, "@saved"))) throw;
    Refuse(absl::StrCat(message.substr(0, message.find('\n')), "\n  ",
                        Suggest(name, std::vector<std::string_view>(names.begin(), names.end()),
                                "see weft data list")));
  }
}

}  // namespace

void PutData(Context& context, const DataFlags& flags) {
  Value value = ReadValue(flags.file, flags.dtype, flags.key);
  value.layout.tile = flags.tile;
  const Client daemon = context.Connect();
  Progress progress("sending " + flags.name);
  const DataInfo data = daemon.Put(flags.name, value, progress.Meter());
  if (context.json()) Context::Print(JsonLine(data));
}

void GetData(const Client& daemon, const DataFlags& flags, bool json) {
  Progress progress("fetching " + flags.name);
  const Value value =
      WithNearestName(daemon, flags.name, [&] { return daemon.Get(flags.name, progress.Meter()); });
  WriteNpy(flags.file, value);
  if (!json) return;
  Context::Print(absl::StrFormat(R"({"state": "succeeded", "name": %s, "file": %s, "bytes": %d})",
                                 JsonString(flags.name), JsonString(flags.file),
                                 value.bytes.size()));
}

void SaveData(const Client& daemon, const DataFlags& flags, bool json) {
  const Progress progress("saving " + flags.name);
  const DataInfo data =
      WithNearestName(daemon, flags.name, [&] { return daemon.Save(flags.name); });
  if (json) Context::Print(JsonLine(data));
}

void RestoreData(const Client& daemon, const DataFlags& flags, bool json) {
  const Progress progress("restoring " + flags.name);
  const DataInfo data =
      WithNearestName(daemon, flags.name, [&] { return daemon.Restore(flags.name); });
  if (json) Context::Print(JsonLine(data));
}

void DeleteData(const Client& daemon, const DataFlags& flags, bool json) {
  WithNearestName(daemon, flags.name, [&] { daemon.Delete(flags.name); });
  if (!json) return;
  Context::Print(absl::StrCat(R"({"state": "succeeded", "name": )", JsonString(flags.name), "}"));
}

void ListData(const Client& daemon, bool json) {
  Table table;
  for (const DataInfo& data : daemon.ListData()) {
    if (json) Context::Print(JsonLine(data));
    const Shape& tile = data.layout.tile;
    table.push_back(
        {data.name, std::string(StateOf(data)), ReadableBytes(data.bytes),
         ToText(data.layout) + (tile.empty() ? "" : " in tiles of " + absl::StrJoin(tile, " x ")),
         data.saved             ? "saved"
         : data.has_saved_value ? "changed since its save"
                                : ""});
  }
  if (!json && !table.empty()) Context::Print(Aligned(table));
}

}  // namespace weft::client
