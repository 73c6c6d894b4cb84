# Alibaba's views, carts and purchases, in the split of Cheng et al. (WWW 2023).
graph:
  edges:
    - {src: user, relation: buy, dst: item, path: $PGL_HIN_DATA/tmall/buy.txt.gz, format: adjacency}
    - {src: user, relation: cart, dst: item, path: $PGL_HIN_DATA/tmall/cart.txt.gz, format: adjacency}
    - {src: user, relation: view, dst: item, path: $PGL_HIN_DATA/tmall/view.txt.gz, format: adjacency}
eval:
  links:
    relation: [user, buy, item]
    test: {path: $PGL_HIN_DATA/tmall/buy_test.txt, format: adjacency}
