"""The stage loop (train, pick, get labels), the run folder, and the experiments and labelling jobs made of them."""
