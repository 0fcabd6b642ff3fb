"""Generators of random single-node ONNX models for the differential tests."""
