// Converts between the protocol's messages and the library's own types.
#pragma once

#include "client/transport/array.h"
#include "weft/reports.h"
#include "weft/v1/weft.pb.h"

namespace weft::inline library::detail {

v1::Layout ToMessage(const Layout& layout);

Layout FromMessage(const v1::Layout& layout);
Value FromMessage(client::Array array);
Error FromMessage(const v1::Error& error);
DaemonStatus FromMessage(const v1::DaemonStatus& status);
DataInfo FromMessage(const v1::DataInfo& data);
JobInfo FromMessage(const v1::JobInfo& job);
UsageRow FromMessage(const v1::Usage& row);
TokenInfo FromMessage(const v1::Token& token);

}  // namespace weft::inline library::detail
