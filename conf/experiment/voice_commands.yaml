# Synthetic voice commands and three imaginary recognisers: testonce score experiment=voice_commands
task: transcription
data:
  loader:
    _target_: testonce.data.examples.voice_commands.generate
    seed: 0
  name: voice_commands (synthetic)
  target: said
  prediction: [large, car_tuned, small]
  group: speaker
  subgroups: setting
card:
  intended_use: A demonstration of scoring transcripts.
  population: Commands made from templates, with errors drawn at random. Nobody spoke them.
