graph: {layout: npz, path: $PGL_HIN_DATA/tolokers/tolokers.npz, split: 0}
model: {name: unimp, hidden_size: 16, dropout: 0.1, lr: 0.02, epochs: 80}
save_dir: ../../output/unimp_tolokers
