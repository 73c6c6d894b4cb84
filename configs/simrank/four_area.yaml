graph: {layout: dblp_four_area, path: $PGL_HIN_DATA/dblp_four_area}
model: {name: simrank}
save_dir: ../../output/simrank_four_area
