# Not run on the real data. The paper reports a test accuracy of 0.7311.
graph: {layout: ogb, path: $PGL_HIN_DATA/ogbn_arxiv}
model: {name: unimp, num_layers: 3, num_heads: 2, hidden_size: 128, dropout: 0.3, label_rate: 0.625, lr: 0.001, epochs: 2000}
save_dir: ../../output/unimp_ogbn_arxiv
