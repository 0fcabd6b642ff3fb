"""Checks of knok-run against ONNX's node tests, ONNX Runtime and JAX (`scripts/conformance`)."""
