# A generated academic network (not real data), in which authors and venues have labels.
graph: {layout: generated_academic}
model: {name: auto, node_type: author, test_ratio: 0.5}
save_dir: ../../output/auto_demo
