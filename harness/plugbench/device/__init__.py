"""Memory, streams and NVML: GPUs and host memory behind one interface."""
