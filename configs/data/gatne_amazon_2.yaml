# The same graph, tested on the second kind of link.
_BASE_: gatne_amazon.yaml
eval:
  links:
    relation: [product, link_2, product]
    test: {where: [[0, 2], [3, 1]]}
