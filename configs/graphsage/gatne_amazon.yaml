# GATNE learns both kinds of link, and is tested on the first.
_BASE_: [../data/gatne_amazon.yaml]
model: {name: graphsage, combine: gatne}
save_dir: ../../output/amazon_gatne
