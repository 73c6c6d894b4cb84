graph: {layout: ml-100k, path: $PGL_HIN_DATA/ml-100k}
model: {name: path_random_walk, meta_path: user-item-user-item}
eval:
  links: {relation: [user, item], test: $PGL_HIN_DATA/ml-100k/ua.test}
save_dir: ../../output/path_random_walk_ml100k
