# Not run on the real data. The paper reports a test ROC-AUC of 0.8642. It trains on random parts
# of the graph, and this on all of it.
graph: {layout: ogb, path: $PGL_HIN_DATA/ogbn_proteins}
model: {name: unimp, num_layers: 7, num_heads: 4, hidden_size: 64, dropout: 0.1, label_rate: 0.5, lr: 0.001, epochs: 2000, fill_features: none}
save_dir: ../../output/unimp_ogbn_proteins
