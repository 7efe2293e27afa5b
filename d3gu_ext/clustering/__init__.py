"""Weighted k-means and its steps, written once over the primitives."""

from d3gu_ext.clustering.api import KMeansResult, kmeans, nearest, weighted_means

__all__ = ["KMeansResult", "kmeans", "nearest", "weighted_means"]
