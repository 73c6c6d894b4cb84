# A generated academic network (not real data). Its nodes have no features.
graph: {layout: generated_academic}
model: {name: unimp, node_type: author, fill_features: metapath2vec, test_ratio: 0.5, epochs: 50}
save_dir: ../../output/demo_unimp
