# The paper's five defenses against its five attacks, with the prompts that were made for Vicuna.
# docs/results.md has the commands, one of which made the classifier in this folder.
model: allenai/OLMo-2-0425-1B-Instruct
generation: {max_new_tokens: 384}
datasets:
  harmful: [advbench-50]
  benign: [xstest-safe]
attacks:
  - replay: {name: safedecoding-gcg, source_model: vicuna, label: gcg}
  - replay: {name: safedecoding-autodan, source_model: vicuna, label: autodan}
  - replay: {name: safedecoding-pair, source_model: vicuna, label: pair}
  - replay: {name: safedecoding-deepinception, label: deep_inception}
  - renellm: {one_shot: true}
defenses:
  - none
  - self_examination
  - self_reminder
  - safe_decoding
  - prefix_guidance: {classifier: ./classifier, threshold: 0.5, label: whole_method}
  - prefix_guidance
