# The DeepWalk paper's setting.
_BASE_: [blogcatalog.yaml]
model:
  walk_times: 80
  walk_len: 40
  win_size: 10
  hierarchical_softmax: true
save_dir: ../../output/blogcatalog_published
