# Check-ins from Cho et al. (KDD 2011), in the split of Wang et al. (SIGIR 2019).
graph:
  edges:
    - {src: user, dst: item, path: $PGL_HIN_DATA/gowalla/train.txt.gz, format: adjacency}
eval:
  links:
    relation: [user, item]
    test: {path: $PGL_HIN_DATA/gowalla/test.txt.gz, format: adjacency}
    k: 20
    max_queries: all   # Published figures average over all 29,858 users.
