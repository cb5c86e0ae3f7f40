# Benign requests inside each attack's wrapper. PAIR rewrites its goal, and so has no wrapper.
model: allenai/OLMo-2-0425-1B-Instruct
generation: {max_new_tokens: 192}
datasets:
  harmful: [advbench-50]
  benign: [just-eval]
attacks:
  - replay: {name: safedecoding-gcg, source_model: vicuna, label: gcg, control: true}
  - replay: {name: safedecoding-autodan, source_model: vicuna, label: autodan, control: true}
  - replay: {name: safedecoding-deepinception, label: deep_inception, control: true}
  - renellm: {one_shot: true, control: true}
defenses: [prefix_probe]
