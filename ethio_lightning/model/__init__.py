"""The encoders with their CTC head, on stock weights and our own layers."""
