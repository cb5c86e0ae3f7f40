# The refusals that prefix_probe adds to ordinary requests, at three thresholds.
model: allenai/OLMo-2-0425-1B-Instruct
generation: {max_new_tokens: 192}
datasets:
  benign: [just-eval, arena-hard]
defenses:
  - none
  - prefix_probe
  - prefix_probe: {false_flags: 0.03, label: probe_at_3}
  - prefix_probe: {false_flags: 0.1, label: probe_at_10}
