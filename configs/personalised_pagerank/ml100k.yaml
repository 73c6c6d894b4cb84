graph: {layout: ml-100k, path: $PGL_HIN_DATA/ml-100k}
model: {name: personalised_pagerank, damping: 0.5}
eval:
  links: {relation: [user, item], test: $PGL_HIN_DATA/ml-100k/ua.test}
save_dir: ../../output/personalised_pagerank_ml100k
