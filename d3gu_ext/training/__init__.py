"""Settings and recipes, the model, its objective and the trainer."""
