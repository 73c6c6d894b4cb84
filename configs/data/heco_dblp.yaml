# DBLP as Wang et al. (KDD 2021) split it. `split` is the training labels per class: 20, 40 or 60.
graph: {layout: heco, path: $PGL_HIN_DATA/heco_dblp, split: 20}
