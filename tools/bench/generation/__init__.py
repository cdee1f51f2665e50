"""Generation by language and speech models, beside llama.cpp and ONNX Runtime."""
