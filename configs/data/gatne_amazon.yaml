# Two kinds of link between products, link_1 and link_2, in the split of Cen et al. (KDD 2019).
# A row is `kind product product`, and a test row adds 1 for a link or 0 for a random pair.
graph:
  edges:
    - src: product
      relation: link
      dst: product
      path: $PGL_HIN_DATA/gatne_amazon/train.txt.gz
      relation_column: 0
eval:
  links:
    relation: [product, link_1, product]
    test:
      path: $PGL_HIN_DATA/gatne_amazon/test.txt.gz
      columns: [1, 2]
      where: [[0, 1], [3, 1]]   # The test links of the first kind.
