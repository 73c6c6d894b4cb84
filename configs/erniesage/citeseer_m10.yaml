# Classifies papers by their titles and their neighbours'. Not tuned.
graph: {layout: tridnr, path: $PGL_HIN_DATA/citeseer_m10}
model:
  name: erniesage_classifier
  ernie_name: sentence-transformers/all-MiniLM-L6-v2
  frozen_epochs: 5
  epochs: 0
  test_ratio: 0.5
save_dir: ../../output/erniesage_citeseer_m10
