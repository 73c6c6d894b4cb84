# Not run on the real data. The paper reports a test accuracy of 0.8256.
graph: {layout: ogb, path: $PGL_HIN_DATA/ogbn_products}
model: {name: unimp, num_layers: 3, num_heads: 4, hidden_size: 128, dropout: 0.3, label_rate: 0.625, lr: 0.001, samples: 10, batch_size: 1500}
save_dir: ../../output/unimp_ogbn_products
