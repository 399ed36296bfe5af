"""Reading an ONNX file itself: its bytes, its tensors and the order of its nodes."""
