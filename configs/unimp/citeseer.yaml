_BASE_: [cora.yaml]
graph: {path: $PGL_HIN_DATA/citation_npz/citeseer.npz}
save_dir: ../../output/unimp_citeseer
