"""Lloyd's k-means, until no point changes its cluster, checked against NumPy."""

import numpy as np

import weft

POINTS, DIMENSIONS, CLUSTERS = 20_000, 4, 8

ASSIGN = """
    int best = 0;
    double least = INFINITY;
    for (int c = 0; c < clusters; ++c) {
      double distance = 0;
      for (int d = 0; d < dimensions; ++d) {
        const double apart = x(i, d) - centres(c, d);
        distance += apart * apart;
      }
      if (distance < least) least = distance, best = c;
    }
    moved.combine(label(i) != best);
    label(i) = best;
    sizes.combine(best, 1);
    for (int d = 0; d < dimensions; ++d) sums.combine(best, d, x(i, d));
"""

dice = np.random.default_rng(0)
points = dice.normal(size=(POINTS, DIMENSIONS))
points += 4 * dice.normal(size=(CLUSTERS, DIMENSIONS))[dice.integers(CLUSTERS, size=POINTS)]

with weft.local() as gpu:
    x = gpu.array(points)
    graph = gpu.graph()
    graph.size("clusters", CLUSTERS)
    graph.size("dimensions", DIMENSIONS)
    label = graph.data("label", "i32", POINTS, fill=-1)
    moved = graph.data("moved", "i32", fill=1)
    sizes = graph.data("sizes", "i32", CLUSTERS)
    centres = graph.data("centres", like=x[:CLUSTERS])
    sums = graph.data("sums", like=centres)
    graph.copy(x[:CLUSTERS], centres)
    with graph.while_(moved):
        totals = {each.name: each.reduce(reset=True) for each in (moved, sizes, sums)}
        graph.for_each(ASSIGN, x=x, over=POINTS, **totals)
        graph.for_each("if (sizes(i) > 0) centres(i, j) = sums(i, j) / sizes(i);", over=centres)
    result = graph.run(outputs=[label, centres]).wait()

means, before = points[:CLUSTERS], np.full(POINTS, -1)
while ((nearest := ((points[:, None] - means) ** 2).sum(2).argmin(1)) != before).any():
    means, before = np.array([points[nearest == c].mean(0) for c in range(CLUSTERS)]), nearest
np.testing.assert_array_equal(result[label], nearest)
np.testing.assert_allclose(result[centres], means, atol=1e-10)
print("ok")
