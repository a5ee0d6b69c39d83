# How well a small general model predicts synthetic messages to a support desk, by channel.
task: language_model
data:
  loader:
    _target_: testonce.data.examples.support_intents.generate
    months: 2
    messages_per_month: 400
  name: support messages (synthetic)
  text: text
  id: message_id
  group: customer_id
  subgroups: channel
model:
  kind: huggingface
  name: distilbert/distilgpt2
card:
  intended_use: A demonstration of the protocol on synthetic support messages.
  out_of_scope: Any claim about real messages, which vary far more than these.
