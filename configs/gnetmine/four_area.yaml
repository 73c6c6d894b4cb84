# Shows 0.5% of the authors' labels, and scores the rest.
graph: {layout: dblp_four_area, path: $PGL_HIN_DATA/dblp_four_area}
model: {name: gnetmine, node_type: author, test_ratio: 0.995}
save_dir: ../../output/gnetmine_four_area
