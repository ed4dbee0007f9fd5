// How an instrumented function notes its first failed check, and reports it when it ends.
// core/graph/checks.h has the record.
#pragma once

#include <string>
#include <string_view>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Returns code that notes a failure if the predicate weftc_bad is set.
std::string NoteFailure(std::string_view site, std::string_view value);

// Declares what NoteFailure uses, and makes the function report. Its own code must set the 64-bit
// registers weftc_record and weftc_task.
void ReportFailures(Function& function);

}  // namespace weft::ptx
