# IMDB of the Heterogeneous Graph Benchmark (Lv et al., KDD 2021), with its test labels.
graph: {layout: hgb, path: $PGL_HIN_DATA/hgb/IMDB.zip}
