graph: {layout: facebook_pages, path: $PGL_HIN_DATA/facebook_pages}
model: {name: unimp, hidden_size: 32, dropout: 0.5, epochs: 50}
save_dir: ../../output/unimp_facebook_pages
