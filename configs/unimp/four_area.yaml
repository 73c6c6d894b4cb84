# Learns from 20% of the authors' labels.
graph: {layout: dblp_four_area, path: $PGL_HIN_DATA/dblp_four_area}
model: {name: unimp, node_type: author, test_ratio: 0.8}
save_dir: ../../output/unimp_four_area
