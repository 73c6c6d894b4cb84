# Recommendation on MovieLens 1M, with a random tenth of the ratings held out. Not tuned.
graph:
  layout: ml-1m
  path: $PGL_HIN_DATA/ml-1m
model:
  name: metapath2vec
  meta_path: user-item-user
  embed_size: 64
  win_size: 4
  lr: 0.008
eval:
  links: {relation: [user, item], ratio: 0.1}
save_dir: ../../output/ml1m
