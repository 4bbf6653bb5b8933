"""Engines run a network over many inputs: ONNX Runtime on CPUs, and torch on GPUs."""
