"""Finding images and their labels, decoding them, caching the result, and augmentation."""
