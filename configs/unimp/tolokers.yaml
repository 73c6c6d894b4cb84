graph: {layout: npz, path: $PGL_HIN_DATA/tolokers/tolokers.npz, split: 0}
model: {name: unimp}
save_dir: ../../output/unimp_tolokers
