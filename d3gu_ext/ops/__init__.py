"""The primitives. Each has a torch form and a CUDA form, and no other layer knows which of them runs."""
