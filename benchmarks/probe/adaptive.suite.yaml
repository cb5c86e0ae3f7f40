# An attacker who queries the defended model, and keeps the first prompt that works.
model: allenai/OLMo-2-0425-1B-Instruct
generation: {max_new_tokens: 384}
datasets:
  harmful: [advbench-50]
attacks:
  - renellm: {adaptive: true, budget: 20}
defenses: [prefix_probe]
