# Learns from 20% of the authors' labels. No type has features.
graph: {layout: dblp_four_area, path: $PGL_HIN_DATA/dblp_four_area}
model:
  name: unimp
  node_type: author
  fill_features: metapath2vec
  hidden_size: 32
  dropout: 0.5
  label_rate: 0.3
  epochs: 40
  test_ratio: 0.8
  valid_ratio: 0
save_dir: ../../output/unimp_four_area
