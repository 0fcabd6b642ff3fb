name: Metal

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  metal:
    # Apple silicon, with a virtual GPU.
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install Rust
        run: rustup update stable
      - name: Build, and list the devices
        run: scripts/run devices
      - name: Classify the quick-start picture
        run: scripts/run models/digits.onnx --input models/seven.png --backend metal-spirv | grep "class 7 (1.0"
        shell: bash
      - name: ONNX's node tests and the zoo
        run: scripts/gpu --backend metal-spirv --rounds 3 resnet18 mobilenet_v2 minilm distilgpt2
