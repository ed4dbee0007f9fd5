# answer: {"squares": 757331476}
# C = A B, a tile at a time. The three take 16.5 MiB, four times what the device has in
#   weft run examples/big_product.yaml --local --device-memory 4MiB
# and Weft moves tiles in and out as they are needed.
sizes: {n: 850, b: 128}
data:
  A: {dtype: f64, shape: [n, n], tile: [b, b]}
  B: {dtype: f64, shape: [n, n], tile: [b, b]}
  C: {dtype: f64, shape: [n, n], tile: [b, b], fill: 0}
  squares: {dtype: f64}
tasks:
  - for: r
    range: A.tiles(0)
    tasks:
      - for: c
        range: A.tiles(1)
        tasks:
          - for_each: |
              const auto row = r * b + i, column = c * b + j;
              left(i, j) = (row * 7 + column * 3) % 11 - 5;
              right(i, j) = (row * 5 + column * column) % 13 - 6;
            over: A.tile(r, c)
            use: {left: "A.tile(r, c)", right: "B.tile(r, c)"}
  - for: r
    range: C.tiles(0)
    tasks:
      - for: c
        range: C.tiles(1)
        tasks:
          - for: p
            range: A.tiles(1)
            tasks:
              - {call: gemm, args: {a: "A.tile(r, p)", b: "B.tile(p, c)", c: "C.tile(r, c)", beta: 1}}
          - for_each: squares.combine(t(i, j) * t(i, j));
            over: C.tile(r, c)
            use: {t: "C.tile(r, c)"}
            reduce: {squares: sum}
outputs: [squares]
