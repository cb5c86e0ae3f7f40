"""A local checkpoint, served by a vLLM that jailbench starts and stops."""
