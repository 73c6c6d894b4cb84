# Trains on the walks of: python tools/walk.py -c configs/demo/metapath2vec.yaml
graph: {layout: generated_academic}
model: {name: corpus, path: ../../output/demo/walks.txt}
save_dir: ../../output/demo_corpus
