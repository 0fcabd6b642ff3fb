"""Checks of image preprocessing and tokenisation against transformers and timm."""
