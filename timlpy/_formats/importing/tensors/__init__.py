"""Tensors of any rank over our layers, for the formats whose graphs are made of such: ONNX and TFLite."""
