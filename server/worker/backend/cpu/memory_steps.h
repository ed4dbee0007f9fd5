// Copies, fills and checks, on as many cores as they are worth.
#pragma once

#include <string_view>

#include "core/plan/plan.h"

namespace weft::cpu {

void Copy(const CopyStep& step, const char* from, char* to);
void Fill(const FillStep& step, std::string_view element, char* to);
bool Holds(const VerifyStep& step, const char* a, const char* b);

}  // namespace weft::cpu
