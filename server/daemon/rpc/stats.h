// Converts the stats of tenants and devices to the API's messages.
#pragma once

#include "server/daemon/tenant/tenant.h"
#include "weft/v1/weft.pb.h"

namespace weft::api {

// Returns the place's entry, or 0 if the list is too short to have one.
uint64_t AtPlace(const std::vector<uint64_t>& bytes, Place place);

void DescribeTenant(const TenantStats& stats, v1::DaemonStatus::Tenant& tenant);
// Fills in the fields that are the same for every tenant.
void DescribeDevice(const MachineStatus::Device& facts, v1::DaemonStatus::Device& device);

}  // namespace weft::api
