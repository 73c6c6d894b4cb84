_BASE_: [ml100k.yaml]
graph:
  layout: ml-1m
  path: $PGL_HIN_DATA/ml-1m
save_dir: ../../output/attrhin2vec_ml1m
