"""Development tools. The shell scripts in scripts/ install their requirements and run them."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
