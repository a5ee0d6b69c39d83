# A small retrieval system answers synthetic questions. docs/operations/own-system.md explains the keys.
task: question_answering
data:
  loader:
    _target_: testonce.data.examples.order_search.generate
    rows: 100
  name: order_search (synthetic)
  target: answers
  subgroups: topic
  drop: [topic, last_word, sentence]
model:
  function: testonce.data.examples.order_search.answer
seeds: 1
card:
  intended_use: A demonstration of testing a retrieval system of one's own.
  population: Generated English notes and questions. None was written by a person.
  out_of_scope: Answering real customers.
