"""Downloads, exports and trains the test models, with reference outputs (`scripts/zoo`)."""
