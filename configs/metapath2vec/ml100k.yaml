# Recommendation on MovieLens 100K's `ua` split. Tuned with ml100k_validation.yaml.
graph:
  edges:
    - {src: user, relation: rate, dst: item, path: $PGL_HIN_DATA/ml-100k/ua.base, weight: 2}
  nodes:
    item: {path: $PGL_HIN_DATA/ml-100k/u.item, name: 1, encoding: latin-1}
model:
  name: metapath2vec
  meta_path: user-item-user
  embed_size: 64
  win_size: 4
  neg_num: 1
  walk_times: 400
  lr: 0.006
eval:
  links:
    relation: [user, item]
    test: $PGL_HIN_DATA/ml-100k/ua.test
save_dir: ../../output/ml100k
