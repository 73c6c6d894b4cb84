# Classifies ACM's papers by their abstracts and their links.
_BASE_: ../data/hgb_acm.yaml
model: {name: erniesage_classifier, ernie_name: sentence-transformers/all-MiniLM-L6-v2}
save_dir: ../../output/erniesage_hgb_acm
