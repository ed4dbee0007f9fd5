// Tenants' and devices' figures, as the API gives them.
#pragma once

#include "server/daemon/tenant/tenant.h"
#include "weft/v1/weft.pb.h"

namespace weft::api {

// 0 if the list doesn't reach that place.
uint64_t AtPlace(const std::vector<uint64_t>& bytes, Place place);

void DescribeTenant(const TenantStats& stats, v1::DaemonStatus::Tenant& tenant);
// Fills in what is the same for every tenant.
void DescribeDevice(const MachineStatus::Device& facts, v1::DaemonStatus::Device& device);

}  // namespace weft::api
