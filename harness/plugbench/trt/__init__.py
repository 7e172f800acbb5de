"""TensorRT: its builder, our driver for its plugins, their creators, and its versions.

A module that imports `tensorrt` is itself imported only once `loading` has found that.
"""
