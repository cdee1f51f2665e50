"""How much of what PyTorch and ONNX can write qlower runs, and whether any result is wrong."""
