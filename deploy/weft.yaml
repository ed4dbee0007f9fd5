# weftd's config, for a lab of ten who share one 80 GB GPU. docs/admins/tenants.md has every key.
#
#   weftd --config weft.yaml --check-config    checks it
#   systemctl reload weftd                     applies it, without stopping any job

# Admins see every tenant's use, and make and revoke any tenant's tokens. With such a token
# they can reach its data.
admins:
  users: [root, lab-admin]

# Each user who is listed nowhere gets a tenant of their own, with the defaults. `refuse` keeps them
# out.
unlisted_users: admit

# What a tenant has unless it says otherwise. A quota of memory, disk or descriptors that is left
# out has a default that leaves room for the others, and `unlimited` lifts that.
defaults:
  weight: 1          # Its share of a busy GPU, beside the other busy tenants' weights.
  priority: normal   # low, normal or urgent.
  native_code: false # `capture`, `place: host` and library modules, which could launch out of turn.
  quotas:
    # The tenants' sum may be more than the GPU has: the coldest data moves to the host.
    device_memory: 20GiB
    host_memory: 48GiB
    daemon_memory: 4GiB # Graphs, tiles, plans and requests in progress.
    disk: 50GiB        # Saved data, detached jobs and compiled kernels.
    queued_jobs: 4096
    handles: 10000     # Sessions, data, modules and graphs.
    run_time: 4h       # For one job.
    compile_time: 2m   # For one graph.
    request_rate: 50000

tenants:
  # Four people who share their data, and can cancel each other's jobs.
  imaging:
    groups: [imaging]
    weight: 4
    quotas: {device_memory: 48GiB, host_memory: 128GiB, disk: 500GiB}

  # Two who bring CUDA libraries of their own.
  solvers:
    users: [solver1, solver2]
    weight: 2
    native_code: true
    quotas: {device_memory: 40GiB, run_time: 48h}

  # Small jobs from an instrument, which mustn't wait behind long ones. It comes from another
  # machine, with a token from `weft token create --tenant microscope`.
  microscope:
    priority: urgent
    quotas: {device_memory: 4GiB, run_time: 5s}

  # Sweeps that take what the rest leave.
  overnight:
    users: [batch]
    priority: low
    quotas: {run_time: unlimited}

  # The other four need no entry.

# To serve other machines. Add `client_ca`, and `certificates: [NAME]` under a tenant, for clients
# that have certificates in place of tokens.
#
# listen: ["0.0.0.0:7410"]
# tls:
#   certificate: /etc/weft/server.crt
#   key: /etc/weft/server.key

# Metrics and the status page.
#
# web:
#   listen: 127.0.0.1:7411
