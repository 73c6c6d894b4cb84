# Tuned on half of the labelled nodes.
_BASE_: [blogcatalog.yaml]
model:
  walk_times: 240
  walk_len: 40
  win_size: 10
  subsample: 0.0001
  lr: 0.008
save_dir: ../../output/blogcatalog_tuned
