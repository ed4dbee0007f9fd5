# answer: {"rank": [0.3114, 0.1564, 0.3259, 0.0344, 0.0485, 0.0503, 0.0387, 0.0344]}, to the digits shown
# Try --data links=FILE.mtx with any square pattern matrix.
sizes: {pages: links.extent(0)}
params:
  damping: {dtype: f64, value: 0.85}
data:
  links: {file: links.mtx, format: csr}
  rank: {dtype: f64, shape: [pages]}
  share: {like: rank}                       # what a page gives to each page that it links to
  received: {like: rank}
  stranded: {dtype: f64}                    # the rank of the pages with no links, which all share
  change: {dtype: f64}
  more: {dtype: bool, fill: true}
tasks:
  - {for_each: "rank(i) = 1.0 / pages;", over: rank}
  - while: more
    limit: 1000
    tasks:
      - name: share out
        for_each: |
          const auto count = links.row_start(i + 1) - links.row_start(i);
          share(i) = count > 0 ? rank(i) / count : 0;
          if (count == 0) stranded.combine(rank(i));
        over: rank
        reduce: {stranded: {op: sum, reset: true}}
      - {call: spmv, args: {a: links, x: share, y: received, trans: true}}
      - name: collect
        for_each: |
          const double next = (1 - damping) / pages + damping * (received(i) + stranded / pages);
          change.combine(fabs(next - rank(i)));
          rank(i) = next;
        over: rank
        reduce: {change: {op: sum, reset: true}}
      - {for_each: "more = change > 1e-12;"}
outputs: [rank]
