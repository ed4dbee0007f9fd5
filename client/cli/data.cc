#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"
#include "client/formats/element.h"
#include "client/formats/npy.h"

namespace weft::client {
namespace {

absl::StatusOr<Array> ReadForPut(const DataFlags& flags) {
  absl::StatusOr<Array> array = ReadNpy({flags.file});
  if (!array.ok()) return array;
  v1::Layout& layout = array->layout;
  if (!flags.dtype.empty()) {
    v1::Layout wanted = MakeLayout(ParseDType(flags.dtype).value_or(v1::STRUCT));
    if (wanted.dtype() == v1::STRUCT) {
      wanted.set_struct_name(flags.dtype);
      wanted.set_struct_bytes(layout.struct_bytes());
    }
    if (!TakeType(wanted, *array)) {
      return FileError(flags.file, 0, "its elements aren't " + Quoted(flags.dtype),
                       "--dtype makes bf16 of f32, or names the struct of a file of records");
    }
  } else if (layout.dtype() == v1::STRUCT) {
    return FileError(flags.file, 0, "it holds records", "name their C++ struct with --dtype");
  }
  layout.mutable_tile()->Assign(flags.tile.begin(), flags.tile.end());
  return array;
}

std::string_view StateOf(const v1::DataInfo& data) {
  if (data.has_failure()) return "failed";
  return !data.has_value() ? "empty" : data.frozen() ? "frozen" : "ready";
}

std::string JsonLine(const v1::DataInfo& data) {
  v1::Layout type = data.layout();
  type.clear_shape();
  return absl::StrFormat(
      R"({"name": %s, "dtype": %s, "shape": [%s], "tile": [%s], "bytes": %d, "state": "%s"})",
      JsonString(data.name()), JsonString(LayoutName(type)),
      absl::StrJoin(data.layout().shape(), ", "), absl::StrJoin(data.layout().tile(), ", "),
      data.bytes(), StateOf(data));
}

}  // namespace

ExitCode PutData(Context& context, const DataFlags& flags) {
  const absl::StatusOr<Array> array = ReadForPut(flags);
  if (!array.ok()) return context.Fail(array.status());
  const absl::StatusOr<Connection*> connection = context.Connect();
  if (!connection.ok()) return context.Fail(connection.status());
  v1::DeclareDataRequest create;
  create.set_name(flags.name);
  *create.mutable_layout() = array->layout;
  return context.Finish((*connection)->Upload(create, array->bytes).status());
}

absl::Status GetData(Connection& connection, const DataFlags& flags) {
  const absl::StatusOr<Array> array = connection.Download(ByName(flags.name));
  return array.ok() ? WriteNpy({flags.file}, *array) : array.status();
}

absl::Status ListData(Connection& connection, bool json) {
  absl::StatusOr<std::vector<v1::DataInfo>> all = connection.ListData();
  if (!all.ok()) return all.status();
  std::erase_if(*all, [](const v1::DataInfo& data) { return data.name().empty(); });
  std::ranges::sort(*all, {},
                    [](const v1::DataInfo& data) -> std::string_view { return data.name(); });
  int width = 0;
  for (const v1::DataInfo& data : *all) width = std::max<int>(width, data.name().size());
  for (const v1::DataInfo& data : *all) {
    const auto& tile = data.layout().tile();
    Context::Print(
        json ? JsonLine(data)
             : absl::StrFormat("%-*s  %-6s  %10s  %s%s", width, data.name(), StateOf(data),
                               ReadableBytes(data.bytes()), LayoutName(data.layout()),
                               tile.empty() ? "" : " in tiles of " + absl::StrJoin(tile, " x ")));
  }
  return absl::OkStatus();
}

}  // namespace weft::client
