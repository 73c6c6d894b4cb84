# Recommendation on MovieLens 100K's `ua` split, with the ratings as weights.
# The times are left out, because the test ratings are not the latest ones.
graph:
  edges:
    - {src: user, relation: rate, dst: item, path: $PGL_HIN_DATA/ml-100k/ua.base, weight: 2}
  nodes:
    item: {path: $PGL_HIN_DATA/ml-100k/u.item, name: 1, encoding: latin-1}
model: {name: graph_filter}
eval:
  links:
    relation: [user, item]
    test: $PGL_HIN_DATA/ml-100k/ua.test
save_dir: ../../output/graph_filter_ml100k
