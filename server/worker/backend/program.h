// Helpers for interpreting a plan's program on the host.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "core/plan/plan.h"
#include "server/worker/backend/backend.h"

namespace weft {

Position StartOf(const Plan& plan);

int64_t PassCount(const Plan& plan, const instruction::JumpIfCounted& jump,
                  std::string_view parameters, const Position& position);

// If the next instruction changes only the position, carries it out and returns true.
bool FollowJump(const Plan& plan, std::string_view parameters, Position& position);
// Carries out a JumpIfClear, given its flag's bytes.
void FollowFlag(const instruction::JumpIfClear& jump, std::string_view flag, Position& position);

void FollowLoad(const instruction::Load& load, std::string_view value, Position& position);
absl::Status Verify(const Plan& plan, const instruction::Evaluate& evaluate,
                    std::string_view parameters, const Position& position);

// The error of a Fail or a VerifyStep.
absl::Status Problem(const Plan& plan, LabelId label);
// Makes an error name the step's task.
absl::Status Blame(const Plan& plan, const Step& step, const absl::Status& status);

}  // namespace weft
