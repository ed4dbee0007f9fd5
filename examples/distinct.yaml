# answer, on a GPU and once distinct.cu is built as it says: {"count": 5004, "total": 24647241}
# A pipeline with two CUB calls in the middle: which numbers are squares, modulo a prime?
modules: [distinct.so]
sizes: {n: 100000}
params:
  prime: {dtype: i32, value: 10007}
data:
  squares: {dtype: i32, shape: [n]}
  kept: {dtype: i32, shape: [n], fill: 0}
  count: {dtype: i64}
  total: {dtype: i64}
tasks:
  - {for_each: "squares(i) = i * i % prime;", over: squares}
  - {capture: distinct, args: [{read: squares}, {update: kept}, {write: count}]}
  - {for_each: "if (i < count) total.combine(kept(i));", over: kept, reduce: {total: sum}}
outputs: [count, total]
