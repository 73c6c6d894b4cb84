# Chinese questions and answers. Rows are: number, question, answer, 1 if it is right.
graph:
  edges:
    - &pairs
      src: question
      relation: right
      dst: answer
      path: $PGL_HIN_DATA/nlpcc2016_dbqa_sample/link_predict/train_data.txt
      header: false
      columns: [1, 2]
      where: [3, 1]
    - {<<: *pairs, relation: wrong, where: [3, 0]}
model:
  name: erniesage
  ernie_name: google-bert/bert-base-chinese
  pooling: mean
  missing_text: id
  negative_relation: wrong
  max_seqlen: 40
  isolate_rate: 0.5   # most questions will be new
  batch_size: 64
  tune_layers: 1
eval:
  links: {relation: [question, right, answer]}
save_dir: ../../output/erniesage_dbqa
