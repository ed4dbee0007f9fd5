// The daemon's gRPC services. Each call of Weft is authenticated and handed to a Reactor.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <map>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "server/daemon/rpc/connection.h"
#include "server/daemon/rpc/health.h"

namespace weft::api {

// Creates every listener's services, so that they share each tenant's limits. Thread-safe.
class Services {
 public:
  Services(Authenticator& authenticator, const Connections& connections)
      : authenticator_(authenticator), connections_(connections) {}

  // The results must not outlive this object.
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
