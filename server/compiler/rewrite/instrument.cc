#include "server/compiler/rewrite/instrument.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/compiler/ptx/names.h"
#include "server/compiler/ptx/verifier.h"
#include "server/compiler/rewrite/atomics.h"
#include "server/compiler/rewrite/checks.h"
#include "server/compiler/rewrite/convert.h"

namespace weft::ptx {

std::expected<std::vector<Function>, InstrumentFailure> Instrument(const Closure& kernel,
                                                                   const InstrumentRequest& request,
                                                                   bool module_allocates) {
  Function entry = *kernel.entry;
  entry.name = request.name;
  const auto is_shared = [](const Pointer& pointer) {
    return pointer.sharing != Pointer::Sharing::kNone;
  };
  if (std::ranges::any_of(request.pointers, is_shared)) {
    if (const std::optional<uint32_t> pointer = MakeUpdatesAtomic(entry, request.pointers))
      return std::unexpected(
          InstrumentFailure{absl::InvalidArgumentError("an update can't be made atomic"), pointer});
    BindNames(entry);
  }
  if (const absl::Status status = ConvertArguments(entry, request.conversions); !status.ok())
    return std::unexpected(InstrumentFailure{status});
  BindNames(entry);
  std::vector<Function> functions;
  if (request.has_checks) functions = AddChecks(entry, kernel, request.pointers, module_allocates);
  functions.push_back(std::move(entry));

  const auto is_defined = [&](std::string_view name) {
    return std::ranges::contains(functions, name, &Function::name) ||
           std::ranges::any_of(kernel.needs,
                               [&](const Definition* need) { return NameOf(*need) == name; });
  };
  for (Function& function : functions) {
    BindNames(function);
    if (const absl::Status status = Verify(function, is_defined); !status.ok())
      return std::unexpected(InstrumentFailure{
          absl::InternalError(absl::StrCat("after a rewrite, ", status.message()))});
  }
  return functions;
}

}  // namespace weft::ptx
