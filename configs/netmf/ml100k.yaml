# Recommendation on MovieLens 100K's `ua` split. Tuned on five ratings per user, held out of ua.base.
_BASE_: [../metapath2vec/ml100k.yaml]
model:
  name: netmf
  embed_size: 128
  win_size: 1
  neg_num: 0.03
  popularity: 0.2
  meta_path: null
  walk_times: null
  lr: null
save_dir: ../../output/ml100k_netmf
