# answer, once rod.mtx is stored: {"middle": 40.0}, to 6 decimals
#
# It relaxes a rod until it no longer changes, with a checkpoint after each 50 sweeps. The daemon
# needs --state-dir.
#
#   weft data put rod rod.mtx
#   weft run relax.yaml
#   weft data get rod@saved rod.npy     # the last checkpoint, also while the job runs
#
# After a cancel, a fault or a crash, go back to the last checkpoint and carry on from there:
#
#   weft data restore rod
#   weft run relax.yaml
data:
  u: {stored: rod}
  next: {like: u, fill: 0}
  change: {dtype: f64}
  more: {dtype: bool, fill: true}
  middle: {dtype: f64}
sizes: {n: u.extent(0)}
tasks:
  - while: more
    tasks:
      - repeat: 50
        tasks:
          - for_each: |
              next(i, 0) = (u(i - 1, 0) + u(i + 1, 0)) / 2;
              change.combine(fabs(next(i, 0) - u(i, 0)));
            over: [[1, n - 1]]
            reduce: {change: {op: max, reset: true}}
          - {copy: "next[1:n - 1, :]", to: "u[1:n - 1, :]"}
      - save: u
      - {for_each: "more = change > 1e-9;"}
  - {for_each: "middle = u(n / 2, 0);"}
outputs: [middle]
