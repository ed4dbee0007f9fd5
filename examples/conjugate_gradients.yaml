# answer: {"largest": 35.631797}, to the digits shown
# Solves A x = b. The loop runs on the device, and streams the residual as it goes.
# Try --data A=FILE.mtx with any symmetric positive definite matrix.
sizes: {n: A.extent(0)}
params:
  tolerance: {dtype: f64, value: 1e-10}
data:
  A: {file: poisson.mtx, format: csr}
  x: {dtype: f64, shape: [n], fill: 0}
  r: {like: x}                              # b - A x
  p: {like: x}                              # the direction of search
  Ap: {like: x}
  rr: {dtype: f64}                          # r . r
  old_rr: {dtype: f64}
  pAp: {dtype: f64}
  residual: {dtype: f64}
  more: {dtype: bool, fill: true}
  largest: {dtype: f64}
tasks:
  - name: start from b
    for_each: |
      r(i) = p(i) = 1 + i % 7;
      rr.combine(r(i) * r(i));
    over: x
    reduce: {rr: sum}
  - while: more
    limit: 10000
    tasks:
      - {call: spmv, args: {a: A, x: p, y: Ap}}
      - {for_each: "pAp.combine(p(i) * Ap(i));", over: x, reduce: {pAp: {op: sum, reset: true}}}
      - {copy: rr, to: old_rr}
      - name: step
        for_each: |
          x(i) += old_rr / pAp * p(i);
          r(i) -= old_rr / pAp * Ap(i);
          rr.combine(r(i) * r(i));
        over: x
        reduce: {rr: {op: sum, reset: true}}
      - {for_each: "p(i) = r(i) + rr / old_rr * p(i);", over: x}
      - {for_each: "residual = sqrt(rr); more = residual > tolerance;"}
      - emit: residual
  - {for_each: "largest.combine(x(i));", over: x, reduce: {largest: max}}
outputs: [largest]
