# The DeepWalk paper's setting, with a rate tuned on half of the labelled nodes.
_BASE_: [blogcatalog.yaml]
model:
  walk_times: 80
  walk_len: 40
  win_size: 10
  hierarchical_softmax: true
  lr: 0.008
save_dir: ../../output/blogcatalog_published
