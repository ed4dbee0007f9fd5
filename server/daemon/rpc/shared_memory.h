// Memory that clients on this machine reach without a copy: ShareMemory's, and loans of data.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "server/daemon/rpc/handlers.h"

namespace weft::api {

// The memory of a tenant's open ShareMemory calls, by id. It is a Tenant::Attachment.
class SharedMemoryTable {
 public:
  uint64_t Add(SharedSlab slab) { return slabs_.emplace(++last_id_, std::move(slab)).first->first; }
  void Remove(uint64_t id) { slabs_.erase(id); }
  size_t size() const { return slabs_.size(); }

  // Refuses a range that isn't within shared memory, or isn't the size of `data`'s layout.
  absl::StatusOr<SharedBytes> Find(const v1::SharedRange& range, std::string_view data,
                                   const Layout& layout) const;

 private:
  absl::flat_hash_map<uint64_t, SharedSlab> slabs_;
  uint64_t last_id_ = 0;
};

// Calls RunnableGraph::Order, and adds the run's shared inputs and outputs to the order.
absl::StatusOr<JobOrder> OrderRun(Tenant& tenant, RunnableGraph& graph, v1::RunOptions&& options);

HandlerOr Serve(const Caller&, CallPtr<v1::ShareMemoryRequest, v1::SharedMemory>);
HandlerOr Serve(const Caller&, CallPtr<v1::LendDataRequest, v1::Loan>);
HandlerOr Serve(Tenant&, CallPtr<v1::EndLoanRequest, v1::EndLoanResponse>);

}  // namespace weft::api
