# A generated network (not real data).
graph: {layout: generated_academic}
model: {name: netclus, center: paper, n_clusters: 4}
save_dir: ../../output/demo_netclus
