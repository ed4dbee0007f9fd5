# answer: {"bins": [55, 137, 169, 200, 255, 255, 255, 201, 164, 122, 50]}
# Counts the sums of two dice in bins of one byte, which stop at 255 where `sum` would wrap around.
# The parts run side by side, each into a partial of its own.
sizes: {throws: 2000, parts: 4}
operators:
  saturate: {identity: "0", combine: "a + b > 255 ? 255 : a + b", commutative: true}
data:
  bins: {dtype: u8, shape: [11]}
tasks:
  - for: part
    range: parts
    tasks:
      - for_each: bins.combine(i * i % 101 % 6 + i * 7 % 97 % 6, 1);
        over: [[part * throws / parts, (part + 1) * throws / parts]]
        reduce: {bins: saturate}
outputs: [bins]
