graph: {layout: npz, path: $PGL_HIN_DATA/citation_npz/cora.npz}
model: {name: unimp, test_ratio: 0.2, valid_ratio: 0.25}
save_dir: ../../output/unimp_cora
