"""What runs a network over many inputs: ONNX Runtime on CPUs, torch on GPUs."""
