# Articles for the users of CiteULike, from their titles and from who saved them.
_BASE_: ../data/citeulike_aldi.yaml
model: {name: erniesage, ernie_name: sentence-transformers/all-MiniLM-L6-v2}
save_dir: ../../output/erniesage_citeulike_warm
