# Recommendation on MovieLens 100K's `ua` split, with the ratings, their times and the users' data.
graph:
  edges:
    - {src: user, relation: rate, dst: item, path: $PGL_HIN_DATA/ml-100k/ua.base, weight: 2, time: 3}
  nodes:
    user: {path: $PGL_HIN_DATA/ml-100k/u.user, sep: "|", attributes: {age: 1, gender: 2, occupation: 3}}
    item:
      path: $PGL_HIN_DATA/ml-100k/u.item
      sep: "|"
      encoding: latin-1
      name: 1
      text: 1
      features: [5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23]   # the genres
model:
  name: graph_filter
  validation: random   # The test ratings are not the latest ones.
eval:
  links:
    relation: [user, item]
    test: $PGL_HIN_DATA/ml-100k/ua.test
save_dir: ../../output/graph_filter_ml100k
