# answer: {"energy_on_right": 0.476452669}, to the digits shown; needs two devices
# Maxwell's equations on a Yee grid, a cube of 2 * half cells a side. Each device has one half,
# inside a layer of cells that is 0 at the walls and a copy of the other half's edge at the cut.
sizes: {half: 8, side: 2 * half, steps: 40}
params:
  dt: {dtype: f64, value: 0.5}
data:
  e_left: &field {dtype: f64, shape: [half + 2, side + 2, side + 2, 3], fill: 0}
  h_left: *field
  e_right: *field
  h_right: *field
  # Data moves between devices whole, so what crosses the cut is data of its own.
  e_edge: {dtype: f64, shape: [side + 2, side + 2, 3]}
  h_edge: {like: e_edge}
  energy_on_right: {dtype: f64}
tasks:
  - {name: pulse, fill: "e_left[half - 2, half - 1, half + 1, 2]", value: 1, place: "device:0"}
  - repeat: steps
    tasks:
      - {copy: "e_right[1]", to: e_edge, place: "device:1"}
      - {copy: e_edge, to: "e_left[half + 1]", place: "device:0"}
      - for_each: &faraday |
          h(i, j, k, 0) -= dt * (e(i, j + 1, k, 2) - e(i, j, k, 2) - e(i, j, k + 1, 1) + e(i, j, k, 1));
          h(i, j, k, 1) -= dt * (e(i, j, k + 1, 0) - e(i, j, k, 0) - e(i + 1, j, k, 2) + e(i, j, k, 2));
          h(i, j, k, 2) -= dt * (e(i + 1, j, k, 1) - e(i, j, k, 1) - e(i, j + 1, k, 0) + e(i, j, k, 0));
        over: &cells [[1, half + 1], [1, side + 1], [1, side + 1]]
        use: {e: e_left, h: h_left}
        place: device:0
      - {for_each: *faraday, over: *cells, use: {e: e_right, h: h_right}, place: "device:1"}
      - {copy: "h_left[half]", to: h_edge, place: "device:0"}
      - {copy: h_edge, to: "h_right[0]", place: "device:1"}
      - for_each: &ampere |
          e(i, j, k, 0) += dt * (h(i, j, k, 2) - h(i, j - 1, k, 2) - h(i, j, k, 1) + h(i, j, k - 1, 1));
          e(i, j, k, 1) += dt * (h(i, j, k, 0) - h(i, j, k - 1, 0) - h(i, j, k, 2) + h(i - 1, j, k, 2));
          e(i, j, k, 2) += dt * (h(i, j, k, 1) - h(i - 1, j, k, 1) - h(i, j, k, 0) + h(i, j - 1, k, 0));
        over: *cells
        use: {h: h_left, e: e_left}
        place: device:0
      - {for_each: *ampere, over: *cells, use: {h: h_right, e: e_right}, place: "device:1"}
  - for_each: energy_on_right.combine(e(i, j, k, l) * e(i, j, k, l) + h(i, j, k, l) * h(i, j, k, l));
    over: "e_right[1:]"
    use: {e: e_right, h: h_right}
    reduce: {energy_on_right: sum}
outputs: [energy_on_right]
