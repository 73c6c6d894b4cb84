graph:
  layout: pgl_citeseer
model:
  name: attrhin2vec
  meta_path: node-node
  attributes: [words]
save_dir: ../../output/attrhin2vec_citeseer
