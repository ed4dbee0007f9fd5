// The daemon's services as gRPC sees them. Each call of Weft is admitted, and handed to a reactor.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <map>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "server/daemon/rpc/connection.h"
#include "server/daemon/rpc/health.h"

namespace weft::api {

// Makes the services of all sockets and ports, which share each tenant's limits. Thread-safe.
class Services {
 public:
  Services(Authenticator& authenticator, const Connections& connections)
      : authenticator_(authenticator), connections_(connections) {}

  // The results must not outlast this.
  std::unique_ptr<grpc::Service> MakeWeft();
  std::unique_ptr<grpc::Service> MakeHealth();

  Health& health() { return health_; }

 private:
  std::shared_ptr<Traffic> TrafficOf(const Tenant& tenant);

  Authenticator& authenticator_;
  const Connections& connections_;
  Health health_;
  absl::Mutex mutex_;
  std::map<const Tenant*, std::shared_ptr<Traffic>> traffic_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::api
