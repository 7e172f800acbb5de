"""Benchmarks for TensorRT plugins that check every byte before they report a speed."""
