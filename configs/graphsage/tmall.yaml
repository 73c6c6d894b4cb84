# It predicts purchases. Carts and views carry messages, and add to their own pairs' scores.
_BASE_: [../data/tmall.yaml]
model: {name: graphsage, relation: [user, buy, item]}
save_dir: ../../output/tmall_graphsage
