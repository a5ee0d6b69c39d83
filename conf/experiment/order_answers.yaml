# Two systems' answers to synthetic questions. Run it with: testonce score experiment=order_answers
task: question_answering
data:
  loader:
    _target_: testonce.data.examples.order_search.generate
  name: order_answers (synthetic)
  target: answers
  prediction: [last_word, sentence]
  subgroups: topic
card:
  intended_use: A demonstration of scoring short answers, on generated questions about orders.
