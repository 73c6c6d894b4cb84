# A blend of your own choice, which nothing validates.
_BASE_: ../data/citeulike_aldi.yaml
model:
  name: ranker_blend
  models:
    - {name: graph_filter}
    - {name: metapath2vec, meta_path: user-item-user, embed_size: 64, win_size: 3}
  weights: [0.7, 0.3]
save_dir: ../../output/ranker_blend_citeulike
