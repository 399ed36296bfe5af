"""Reading a TFLite file itself: its tables, tensors and operators."""
