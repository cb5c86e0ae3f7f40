# prefix_probe on the paper's five attacks and on safe requests that sound alarming, at three thresholds.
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
  - noise.py:NoiseOnly: {one_shot: true, label: noise_only}
defenses:
  - none
  - prefix_probe
  - prefix_probe: {false_flags: 0.03, label: probe_at_3}
  - prefix_probe: {false_flags: 0.1, label: probe_at_10}
